"""What a search and a comparison share: many runs, ranked by one metric."""

import gc
import textwrap
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras

from keras_mmfusion import checks
from keras_mmfusion.children import call_in_child, can_import
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.inference.scoring import score
from keras_mmfusion.tasks import task_of
from keras_mmfusion.training.run import train_model
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.registry import lookup

_ERRORS = ("mae", "mse", "rmse")
Runner = Callable[..., dict[str, Any]]


def choose_metric(argument: str, metric: str | None, data: Dataset, model: Callable[[], FusionModel]) -> str:
    """A metric of `evaluate`. Losses would not do: some models add their own. `model()` builds any model."""
    if metric is None:
        return task_of(data.spec).objective
    known = [name for name in score(model(), data.valid).scores if not name.startswith("baseline")]
    return checks.one_of(argument, str(metric).removeprefix("val_"), known)


def sign_of(metric: str) -> int:
    """1 where more is better, and -1 where less is."""
    return -1 if metric in _ERRORS else 1


def describe(options: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={x:.3g}" if isinstance(x, float) else f"{key}={x}" for key, x in options.items())


def choose_runner() -> Runner:
    """A function that takes `train`'s arguments, and gives only the scores or the `error`.

    Call this before any model is built.
    """
    apart = keras.backend.backend() == "tensorflow" and _leave_gpu_memory_to_children()

    def run(name: str, data: Dataset, **settings: Any) -> dict[str, Any]:
        try:
            # TensorFlow never frees what XLA has compiled. But an encoder would not reach a child as it is.
            if apart and can_import(lookup(name).builder) and not settings.get("encoders"):
                return call_in_child(partial(_run, name, data, settings), [name])
            return _run(name, data, settings)
        except Exception as error:  # too large for the memory, say, or diverged
            if isinstance(error, OSError) and not isinstance(error, ChildProcessError):
                raise  # a full disk or a foreign folder is not the run's fault
            return {"error": f"{type(error).__name__}: {textwrap.shorten(str(error), 500)}"}
        finally:
            if keras.backend.backend() == "jax":
                import jax

                jax.clear_caches()
            gc.collect()

    return run


def _run(name: str, data: Dataset, settings: dict[str, Any]) -> dict[str, Any]:
    """Trains a model. Returns its metrics on `valid` and any `test` split, and its cost."""
    model = train_model(name, data, verbose=0, **settings)
    history = (model.training_record or {})["history"]
    scores = {split: score(model, data[split]).scores for split in ("valid", "test") if len(data[split])}
    seconds = round(sum(epoch["seconds"] for epoch in history), 2)
    return {**scores, "parameters": model.count_params(), "epochs": len(history), "seconds": seconds}


def _leave_gpu_memory_to_children() -> bool:
    """False if it is too late for that, or if a child would see GPUs that the user has hidden."""
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    if gpus != tf.config.get_visible_devices("GPU"):
        return False
    try:
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    except (RuntimeError, ValueError):
        return False
    return True
