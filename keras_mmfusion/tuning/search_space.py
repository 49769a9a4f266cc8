"""Search spaces for KerasTuner, which is imported only when one is asked for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from keras_mmfusion import extras
from keras_mmfusion.data.dataset import Dataset

if TYPE_CHECKING:
    from keras_mmfusion.tuning.hypermodel import SearchSpace


def search_space(
    name: str | Sequence[str],
    data: Dataset,
    *,
    space: Mapping[str, Sequence[Any]] | None = None,
    seed: int = 0,
    **options: Any,
) -> "SearchSpace":
    """A `keras_tuner.HyperModel` over architecture, regularisation, learning rate and batch size.

    Args:
        name: One of `list_models()`; or a list of them, which adds the entry "model" and names the others like
            "mult/depth". A listed model that cannot take the data is left out, with a warning.
        data: The dataset. Its test split is not kept.
        space: The values to try for any option of `mmf.train`, the default first. They replace the model's own.
        seed: The seed of every trial's weights, dropout and batches.
        **options: Options of `mmf.train` that are the same in every trial, and so are not searched.
    """
    extras.require("A search space", "tune", "keras_tuner")
    from keras_mmfusion.tuning.hypermodel import SearchSpace

    return SearchSpace(name, data, space or {}, seed, options)
