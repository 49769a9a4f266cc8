"""A model's metrics on a split, beside the baseline's."""

import os
import warnings
from pathlib import Path

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data import load, provenance
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.figures import canvas, scores
from keras_mmfusion.inference.outputs import require_zoo_model
from keras_mmfusion.inference.scoring import Scale, score
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.fusion_model import FusionModel


def evaluate(
    model: FusionModel,
    split: Split | str | os.PathLike[str],
    *,
    batch_size: int = 32,
    sentiment: Scale = None,
    include_seen: bool = False,
    plot: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> dict[str, float]:
    """Metrics over the whole split. `baseline_*` always predicts the training split's majority or mean.

    Args:
        model: A zoo model.
        split: Such as `data.test`; or a path, which is read as in training, for its test split.
        batch_size: The most samples that run at once.
        sentiment: Whether to add the sentiment accuracies, for scores from -3 to 3; or the ends of another scale,
            such as (1, 5). By default they are added for the files and presets of MOSI and MOSEI.
        include_seen: Whether to score samples that the model was trained on, or whose group it was. By default
            they are left out of any split but `train`. If some are scored, `seen` is their number.
        plot: A .png, .svg or .pdf file for a confusion matrix or, for regression, a scatter plot.
        overwrite: Whether to replace that file.
    """
    if isinstance(split, str | os.PathLike):
        split = load(split, like=require_zoo_model(model).spec).test
    if not isinstance(split, Split):
        raise ValueError(f"Give a split, such as `data.test`, not a {type(split).__name__}.")
    if not require_zoo_model(model).include_top:
        raise ValueError("The model was built with include_top=False, so it has no predictions to score.")
    checks.positive("batch_size", batch_size)
    if plot is not None:
        canvas.check_destination(Path(plot), overwrite)
    model.check_split(split.require_samples().require_labels().like(model.spec))
    seen = provenance.seen(
        model.provenance, None if include_seen else model.training_record, split.like(model.spec, labels=False)
    )
    if seen.any():
        found = f"The model was trained or chosen on {seen.sum()} of these {len(split)} samples, or on their groups"
        if seen.all() and not include_seen:
            raise ValueError(
                f"{found}. Give new data, or name the test samples with `split`. "
                "To score them all the same, pass include_seen=True (--include-seen)."
            )
        warnings.warn(
            f"{found}. " + ("They inflate the scores." if include_seen else "They are left out."), stacklevel=2
        )
        split = split if include_seen else split.select(np.flatnonzero(~seen))
    outputs, found = score(model, split, batch_size, sentiment=sentiment)
    results = {"samples": len(split), **found}
    if include_seen and seen.any():
        results["seen"] = int(seen.sum())
    if plot is not None:
        title = f"{len(split):,} samples" + (f", accuracy {results['accuracy']:.1%}" if "accuracy" in results else "")
        draw = getattr(scores, task_of(model.spec).figure)
        truth, predicted = task_of(model.spec).decide(split.like(model.spec).target_rows(), outputs)
        canvas.save(draw(truth, predicted, task_of(model.spec).output_names(model.spec), title), Path(plot))
    return results
