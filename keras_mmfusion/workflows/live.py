"""A model that takes a signal as it comes."""

from collections.abc import Mapping
from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.inference.continuous.live import Live
from keras_mmfusion.inference.continuous.settings import settings_for
from keras_mmfusion.inference.outputs import require_zoo_model
from keras_mmfusion.zoo.fusion_model import FusionModel


def live(
    model: FusionModel,
    *,
    window: float | None = None,
    hop: float | None = None,
    rate: float | Mapping[str, float] | None = None,
    wait: float = 10.0,
    **options: Any,
) -> Live:
    """An object that takes a signal in chunks of any size, and gives the rows that `timeline` would.

    Its `push(chunk)` returns a list of rows, one for each window that the chunk completes, and `finish()` returns
    the last ones. A row is a named tuple with the columns of `timeline`.

    Args:
        model: A trained model.
        window: As for `timeline`.
        hop: As for `timeline`.
        rate: As for `timeline`.
        wait: How many seconds one stream may lag behind another. After that, windows are scored without it.
        **options: Options of `mmf.data.load`, such as `time_unit`.
    """
    model = require_zoo_model(model)
    settings = settings_for(model, {**options, "window": window, "hop": hop, "rate": rate})
    return Live(model, settings, checks.non_negative("wait", wait))
