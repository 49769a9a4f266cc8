"""Builds a zoo model from a PyTorch checkpoint."""

import os
from collections.abc import Mapping
from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.interop.mfn import import_mfn
from keras_mmfusion.interop.mult import import_mult
from keras_mmfusion.interop.state_dict import StateDict
from keras_mmfusion.zoo.fusion_model import FusionModel

_IMPORTERS = {"mult": import_mult, "mfn": import_mfn}


def from_torch(
    name: str, state_dict_or_path: Mapping[str, Any] | str | os.PathLike[str], **options: Any
) -> FusionModel:
    """Loads a checkpoint of the authors' code or of MMSA, as a model with streams text, audio and vision.

    Those checkpoints were trained with padding as data. So the model takes unscaled arrays, padded as the
    original's were, and `mmf.predict`, `mmf.evaluate` and `fit` refuse ragged or masked datasets.

    Args:
        name: "mult" or "mfn".
        state_dict_or_path: Tensors or arrays by name, or a file of them. Only weights are read from a file.
        **options: Builder options. MulT requires `num_heads` and `causal`, and `conv_padding` if a kernel
            exceeds 1. `task="classification"` turns the outputs into probabilities.
    """
    importer = _IMPORTERS[checks.one_of("name", name, _IMPORTERS)]
    state = StateDict(state_dict_or_path)
    model = importer(state, **{"padding_is_data": True, "plain": True, "stream_dropout": 0.0, **options})
    state.check_all_used()
    return model
