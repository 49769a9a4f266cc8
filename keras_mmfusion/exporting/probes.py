"""The inputs on which an artifact is checked, and what Keras says to them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_mmfusion.exporting.interface import Arrays
from keras_mmfusion.exporting.streaming import window_of
from keras_mmfusion.inference.runners import runner
from keras_mmfusion.spec import mask_key
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.fusion_model import FusionModel

TOLERANCES = {None: 1e-4, "float16": 2e-2, "int8": 2e-1}


@dataclass(frozen=True)
class Probe:
    """`unit` is what a difference in each output is measured in."""

    title: str
    inputs: Arrays
    expected: np.ndarray
    unit: np.ndarray

    def difference(self, actual: np.ndarray) -> float:
        if actual.shape != self.expected.shape or not np.isfinite(actual).all():
            return float("inf")
        # A target far from zero is rounded more coarsely than the network that predicts it.
        rounding = 2 * np.spacing(np.abs(self.expected))
        return float((np.maximum(np.abs(actual - self.expected) - rounding, 0) / self.unit).max())


def make_probes(model: FusionModel, streaming: bool) -> list[Probe]:
    random = np.random.default_rng(0)
    count = len(model.spec.streams)
    in_step = streaming or model.spec.aligned
    extra = np.zeros(count, int) if in_step else np.arange(count)
    span = np.add(model.kernel_size, 3) * model.strides
    span = np.full(count, span.max()) if in_step else span
    # Past its window, a streaming artifact forgets the oldest steps.
    most = window_of(model) if streaming and not model.plain else np.iinfo(int).max
    ragged = _batch(model, random, count + 3, np.minimum(span + 3 + 2 * extra, most))
    # Only in an aligned model does a hole in one stream leave the streams in step.
    _damage(ragged, list(model.spec.streams), random, same_holes=streaming and not model.spec.aligned)
    batches = {
        "padding, non-finite values and missing streams": ragged,
        "one longer sample": _batch(model, random, 1, np.minimum(3 * span + 4 + extra[::-1], most)),
        "samples of one step": _batch(model, random, 2, np.ones(count, int)),
    }
    with _full_precision():
        outputs = {title: _output(model, batch) for title, batch in batches.items()}
    if not all(np.isfinite(output).all() for output in outputs.values()):
        raise ValueError("The model's own output is not finite, so it was not exported. Did its training diverge?")
    return [Probe(title, batches[title], output, _unit(model, output)) for title, output in outputs.items()]


def _batch(model: FusionModel, random: np.random.Generator, rows: int, steps: np.ndarray) -> Arrays:
    """Values in the training data's units, which change from step to step about as much as the data's do."""
    batch, stem = {}, model.stem
    for index, (name, width) in enumerate(model.spec.streams.items()):
        centre, scale = stem.means[index].numpy(), stem.scales[index].numpy()
        change = np.minimum(stem.movement_scales[index].numpy(), 1) if model.movement else 1
        if encoder := stem.encoder(index):
            centre, (scale, _, change) = encoder.centre.numpy(), np.split(encoder.view_scales.numpy(), 3)
        values = random.normal(size=(rows, 1, width)) + change * random.normal(size=(rows, steps[index], width))
        batch[name] = (centre + scale * values / 2**0.5).astype("float32")
        batch[mask_key(name)] = np.ones((rows, steps[index]), "int32")
    return batch


def _damage(batch: Arrays, names: list[str], random: np.random.Generator, same_holes: bool) -> None:
    """Rows 0 to 2 get padding on the right, on the left and within. Each later row loses one stream."""
    holes = None
    for index, name in enumerate(names):
        values, mask = batch[name], batch[mask_key(name)]
        holes = holes if same_holes and holes is not None else random.permutation(mask.shape[1])[:3]
        mask[0, -3:] = mask[1, :2] = mask[2, holes] = mask[3 + index] = 0
        mask[0] *= 2
        values[mask == 0] = np.nan
        values[0, 1, 0], values[1, -1, -1], values[1, 0] = np.nan, np.inf, -np.inf


def _output(model: FusionModel, batch: Arrays) -> np.ndarray:
    if keras.backend.backend() == "tensorflow":  # where compiling for one call is far slower than not
        return np.array(model.call({key: keras.ops.convert_to_tensor(x) for key, x in batch.items()}, training=False))
    return runner(model)(batch)


def _unit(model: FusionModel, output: np.ndarray) -> np.ndarray:
    """1 for probabilities, and each target's deviation for scores; more where the outputs go beyond that."""
    centre: Any = 0.0
    scale: Any = 1.0
    if not model.include_top:
        return np.maximum(np.abs(output).max(), scale)
    if task_of(model.spec).has_units:
        centre, scale = model.head.target_mean.numpy(), model.head.target_scale.numpy()
    spread = np.abs(np.where(output == 0, 0, output - centre))  # outputs for each step are 0 in the padding
    return np.maximum(spread.reshape(-1, output.shape[-1]).max(axis=0), scale)


@contextmanager
def _full_precision() -> Iterator[None]:
    """On a GPU, matmuls may round to TF32, which alone would fail the check."""
    backend = keras.backend.backend()
    with ExitStack() as stack:
        if backend == "jax":
            import jax

            stack.enter_context(jax.default_matmul_precision("highest"))
        elif backend == "torch":
            import torch

            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        else:
            stack.enter_context(keras.device("cpu:0"))
        yield
