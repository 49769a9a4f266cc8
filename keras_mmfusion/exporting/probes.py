"""The inputs on which an artifact is checked, and what Keras says to them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_mmfusion.data.buckets import assemble
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.exporting.form import Form, log_mel_of
from keras_mmfusion.exporting.interface import Arrays, takes_ids
from keras_mmfusion.exporting.streaming import window_of
from keras_mmfusion.exporting.waveform import log_mel_arrays
from keras_mmfusion.inference.outputs import read_streams
from keras_mmfusion.inference.runners import runner
from keras_mmfusion.spec import mask_key
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.copying import sublayers
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.own_model import OwnModel

TOLERANCES = {None: 1e-4, "float16": 2e-2, "int8": 2e-1, "full_int8": 5e-2}
_ROWS_AT_ONCE = 32
# Calibration takes up to this many samples, and fewer if they would hold more than this many numbers.
_MOST_SAMPLES, _MOST_NUMBERS = 384, 2**25
# So that a waveform does not end where a window does.
_SHORT_OF_A_HOP = 57


@dataclass(frozen=True)
class Probe:
    """`unit` is what a difference in each output is measured in. With `on_average`, it is the mean over samples."""

    title: str
    inputs: Arrays
    expected: np.ndarray
    unit: np.ndarray
    on_average: bool = False

    def difference(self, actual: np.ndarray) -> float:
        if actual.shape != self.expected.shape or not np.isfinite(actual).all():
            return float("inf")
        # A target far from zero is rounded more coarsely than the network that predicts it.
        rounding = 8 * np.spacing(np.abs(self.expected))
        distances = np.maximum(np.abs(actual - self.expected) - rounding, 0) / self.unit
        return float(distances.max(axis=-1).mean() if self.on_average else distances.max())


def make_probes(model: FusionModel, form: Form) -> list[Probe]:
    random = np.random.default_rng(0)
    names = list(model.spec.streams)
    in_step = form.streaming or model.spec.aligned
    extra = np.zeros(len(names), int) if in_step else np.arange(len(names))
    span = np.add(model.kernel_size, 3) * model.strides
    span = np.full(len(names), span.max()) if in_step else span

    def batch(rows: int, steps: Any) -> Arrays:
        counts = zip(names, np.broadcast_to(steps, len(names)).tolist(), strict=True)
        return _batch(model, form, random, rows, {name: _length(model, form, name, count) for name, count in counts})

    ragged, longer = batch(len(names) + 3, span + 3 + 2 * extra), batch(2, 3 * span + 4 + extra[::-1])
    batches = {"non-finite values": ragged, "longer samples": longer}
    if form.masks:
        # Only in an aligned model does a hole in one stream leave the streams in step.
        _hide_steps(ragged, names, random, same_holes=bool(form.streaming) and not model.spec.aligned)
        _pad_as_a_server(longer, names)
        batches = {"padding, non-finite values and missing streams": ragged, "longer samples": longer}
    if not form.steps:
        batches["samples of one step"] = batch(2, 1)
    for name in names:
        if not _vocabulary(model, name):
            values, steps = ragged[name], ragged[name].shape[1]
            values[ragged[mask_key(name)] == 0] = np.nan
            values[0, 1 % steps, 0], values[1, -1, -1], values[1, 0] = np.nan, np.inf, -np.inf
    return [_probe(model, form, title, batch) for title, batch in batches.items()]


def sampled_probe(model: FusionModel, form: Form, splits: Sequence[Split]) -> Probe:
    """Some samples of each split, at the window of a static artifact."""
    steps = np.array([(form.steps or {})[name] for name in model.spec.streams])
    count = int(np.clip(_MOST_NUMBERS // (steps @ list(model.spec.streams.values())), 8, _MOST_SAMPLES)) // len(splits)
    parts = []
    for split in splits:
        streams, _ = read_streams(model, split)
        rows = np.sort(np.random.default_rng(0).permutation(len(split))[:count])
        parts.append(assemble({name: streams[name] for name in model.spec.streams}, rows, steps))
    batch = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return replace(_probe(model, form, "the samples of `data`, on average", batch), on_average=True)


def _probe(model: FusionModel, form: Form, title: str, batch: Arrays) -> Probe:
    features = dict(batch)
    for name in form.waveforms:
        features |= log_mel_arrays(log_mel_of(model, name), name, batch)
    starts = range(0, len(next(iter(batch.values()))), _ROWS_AT_ONCE)
    with _full_precision():
        parts = [_output(model, {key: x[at : at + _ROWS_AT_ONCE] for key, x in features.items()}) for at in starts]
    if not np.isfinite(output := np.concatenate(parts)).all():
        raise ValueError("The model's own output is not finite, so it was not exported. Did its training diverge?")
    return Probe(title, batch, output, _unit(model, output))


def _length(model: FusionModel, form: Form, name: str, wanted: int) -> int:
    """The length of an input that gives the model about `wanted` steps, if the artifact takes it."""
    if form.steps:
        return form.steps[name]
    if name in form.waveforms:
        return log_mel_of(model, name).samples_for(wanted) - _SHORT_OF_A_HOP
    if form.streaming is True:
        wanted = min(wanted, window_of(model))  # past its window, a streaming artifact forgets the oldest steps
    parts = model.front.parts if model.front else {}
    limits = {other: part.signature.limit for other, part in parts.items()}
    if isinstance(model, OwnModel):
        limits = dict(zip(model.spec.streams, model.traits.fixed_steps, strict=True))
    most = [limit for other, limit in limits.items() if limit and (other == name or model.spec.aligned)]
    return min([wanted * (parts[name].stride or 1) if name in parts else wanted, *most])


def _batch(model: FusionModel, form: Form, random: np.random.Generator, rows: int, steps: dict[str, int]) -> Arrays:
    batch = {}
    values: np.ndarray
    for name, count in steps.items():
        if name in form.waveforms:
            values = random.normal(size=(rows, count, 1)) * 10 ** random.uniform(-2.5, -1, (rows, 1, 1))
        elif vocabulary := _vocabulary(model, name):
            values = random.integers(vocabulary, size=(rows, count, model.spec.streams[name]))
        else:
            values = _signal(model, name, random, (rows, count, model.spec.streams[name]))
        batch[name], batch[mask_key(name)] = values.astype("float32"), np.ones((rows, count), "int32")
    return batch


def _vocabulary(model: FusionModel, name: str) -> int:
    """The number of ids that a stream may hold, or 0 if it holds measurements."""
    if isinstance(model, OwnModel):  # Keras lets a float input feed an Embedding, so one that may is given ids
        sizes = [layer.input_dim for layer in sublayers(model) if isinstance(layer, keras.layers.Embedding)]
        return min(sizes, default=2) if takes_ids(model, name) or (sizes and model.spec.streams[name] == 1) else 0
    return (model.front.parts[name].signature.vocabulary or 2) if model.front and takes_ids(model, name) else 0


def _signal(model: FusionModel, name: str, random: np.random.Generator, shape: tuple[int, int, int]) -> np.ndarray:
    """Values in the training data's units, which change from step to step about as much as the data's do."""
    index, stem = list(model.spec.streams).index(name), model.stem
    if model.front and name in model.front.parts:
        return model.front.parts[name].mean.numpy() + random.normal(size=shape)
    centre, scale = stem.means[index].numpy(), stem.scales[index].numpy()
    if stem.frame_encoder(index):
        return centre + scale * random.normal(size=shape)
    change = np.minimum(stem.movement_scales[index].numpy(), 1) if model.movement else 1
    if encoder := stem.encoder(index):
        centre, (scale, _, change) = encoder.centre.numpy(), np.split(encoder.view_scales.numpy(), 3)
    values = random.normal(size=(shape[0], 1, shape[2])) + change * random.normal(size=shape)
    return centre + scale * values / 2**0.5


def _hide_steps(batch: Arrays, names: list[str], random: np.random.Generator, same_holes: bool) -> None:
    """Rows 0 to 2 get padding on the right, on the left and within. Each later row loses one stream."""
    holes = None
    for index, name in enumerate(names):
        mask = batch[mask_key(name)]
        holes = holes if same_holes and holes is not None else random.permutation(mask.shape[1])[:3]
        mask[0, -3:] = mask[1, :2] = mask[2, holes] = mask[3 + index] = 0
        mask[0] *= 2


def _pad_as_a_server(batch: Arrays, names: list[str]) -> None:
    """The last row is half as long as the rest, and is filled up with its first element."""
    for name in names:
        half = (batch[name].shape[1] + 1) // 2
        batch[name][-1, half:], batch[mask_key(name)][-1, half:] = batch[name][-1, 0, 0], 0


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
