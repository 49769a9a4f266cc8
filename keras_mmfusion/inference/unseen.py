"""Chooses the samples on which a model's score means something: those that it has not seen."""

import os
import warnings
from typing import Any

import numpy as np

from keras_mmfusion.data import load, provenance
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.inference.outputs import require_zoo_model
from keras_mmfusion.zoo.fusion_model import FusionModel


def to_score(model: Any, split: Any, include_seen: bool) -> tuple[FusionModel, Split, int]:
    """Checks what a user gave to be scored. Returns the model, the samples, and how many of those it has seen."""
    if isinstance(split, str | os.PathLike):
        split = load(split, like=require_zoo_model(model).spec).test
    if not isinstance(split, Split):
        raise ValueError(f"Give a split, such as `data.test`, not a {type(split).__name__}.")
    model = require_zoo_model(model, split)
    if not model.include_top:
        raise ValueError("The model was built with include_top=False, so it has no predictions to score.")
    model.check_split(split.require_samples().require_labels().like(model.spec))
    record = None if include_seen else model.training_record
    seen = provenance.seen(model.provenance, record, split.like(model.spec, labels=False))
    if seen.any():
        found = f"The model was trained or chosen on {seen.sum()} of these {len(split)} samples, or on their groups"
        if seen.all() and not include_seen:
            raise ValueError(
                f"{found}. Give new data, or name the test samples with `split`. "
                "To score them all the same, pass include_seen=True (--include-seen)."
            )
        effect = "They inflate the scores." if include_seen else "They are left out."
        warnings.warn(f"{found}. {effect}", stacklevel=3)
        split = split if include_seen else split.select(np.flatnonzero(~seen))
    if np.isnan(split.like(model.spec).target_rows()).all():
        raise ValueError(f"No target of the {split.name} split is known, so there is nothing to score.")
    return model, split, int(seen.sum()) if include_seen else 0
