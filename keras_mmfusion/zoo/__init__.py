"""The models. Each builder takes a dataset, or a dict of stream widths, and returns a compiled model."""

from typing import Any

from keras_mmfusion.zoo import blend, models, summary_trees  # noqa: F401  (they register their classes)
from keras_mmfusion.zoo.cards import save_preset
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.models.gramformer import gramformer
from keras_mmfusion.zoo.models.mfn import mfn
from keras_mmfusion.zoo.models.mult import mult
from keras_mmfusion.zoo.presets import list_presets
from keras_mmfusion.zoo.registry import list_models, lookup
from keras_mmfusion.zoo.sources import auto

__all__ = [
    "FusionModel",
    "auto",
    "gramformer",
    "list_models",
    "list_presets",
    "mfn",
    "mult",
    "save_preset",
    "search_space",
]


def __getattr__(name: str) -> Any:
    if name not in list_models():
        raise AttributeError(f"The zoo has no {name!r}. Its models are {list_models()}.")
    return lookup(name).builder


def __dir__() -> list[str]:
    return sorted({*__all__, *list_models()})
