"""What a search and a comparison share: many runs, ranked by one metric."""

import gc
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any

import keras

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.inference.scoring import score
from keras_mmfusion.tasks import task_of
from keras_mmfusion.training.children import Child, can_import
from keras_mmfusion.training.run import train_model
from keras_mmfusion.zoo.fusion_model import FusionModel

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


def reason_for(error: Exception) -> str:
    """Why a run failed, in one line. Raises what is not the run's fault, such as a full disk or a foreign folder."""
    if isinstance(error, OSError) and not isinstance(error, ChildProcessError):
        raise error
    return f"{type(error).__name__}: {textwrap.shorten(str(error), 500)}"


def choose_runner() -> Runner:
    """A function that takes `train`'s arguments, and keeps only the scores. Call this before any model is built."""
    apart = keras.backend.backend() == "tensorflow" and _leave_gpu_memory_to_children()

    def run(name: str, data: Dataset, **settings: Any) -> dict[str, Any]:
        # TensorFlow never frees what XLA has compiled. But an encoder would not reach a child as it is.
        if apart and can_import(name) and not settings.get("encoders"):
            with Child() as child:
                child.start(partial(_run_in_child, name, data, settings))
                return child.receive()
        try:
            return _run(name, data, settings)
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


def _run_in_child(name: str, data: Dataset, settings: dict[str, Any], send: Callable[[Any], None]) -> None:
    send(_run(name, data, settings))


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
