"""Trains a model whose features are fixed, with no gradients."""

import time

from keras_mmfusion.data import Split
from keras_mmfusion.inference.outputs import model_outputs
from keras_mmfusion.inference.scoring import score
from keras_mmfusion.zoo.closed_form import ClosedFormModel
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.presets import named_variables

# Small, so that a batch's temporaries stay in the processor's cache.
_BATCH = 16


def is_solved(model: FusionModel, train: Split) -> bool:
    return isinstance(model, ClosedFormModel) and len(train) <= model.most_solved


def solve(model: FusionModel, train: Split, valid: Split) -> dict[str, float]:
    """Returns the validation metrics, named as an epoch's logs are."""
    started = time.perf_counter()
    topless = type(model).from_config({**model.get_config(), "include_top": False})
    fitted = named_variables(model)
    for key, variable in named_variables(topless).items():
        variable.assign(fitted[key].numpy())
    model.solve(model_outputs(topless, train, _BATCH), train)
    scores = score(model, valid, _BATCH).scores if len(valid) else {}
    logs = {f"val_{name}": value for name, value in scores.items() if not name.startswith("baseline")}
    return {**logs, "seconds": round(time.perf_counter() - started, 2)}
