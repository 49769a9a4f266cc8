"""`LogMel` inside an artifact: from a stream of sound [batch, samples, 1] to the features that the model reads."""

import math
from collections.abc import Mapping
from fractions import Fraction

import numpy as np
from keras import ops

from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.exporting.interface import Arrays
from keras_mmfusion.features.log_mel import FFT, FLOOR, HOP, OWN_RATE, TAPER, WINDOW, LogMel
from keras_mmfusion.layers.base import matmul
from keras_mmfusion.ops.finite import finite_or
from keras_mmfusion.ops.masks import Stream, Tensor, gather_steps, masked, real_first, step_numbers
from keras_mmfusion.spec import mask_key

# The window and the hop are whole numbers of these.
_BLOCK = math.gcd(WINDOW, HOP)
_COLUMNS = 16
_ROWS = FFT // _COLUMNS


def log_mel_inputs(extractor: LogMel, name: str, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """One stream's features and their mask, as operations of the graph. A non-finite sample counts as silence."""
    sound, mask = masked(finite_or(inputs[name], 0.0), inputs.get(mask_key(name)))
    if mask is None:
        count = ops.full((1, 1), sound.shape[1], "int32")
    else:
        sound, count = gather_steps(sound, real_first(mask)), ops.sum(ops.cast(mask, "int32"), axis=1, keepdims=True)
    filters = ops.convert_to_tensor(extractor.filters()[:-1], "float32")  # no band reaches the highest frequency
    features = ops.log(matmul(_power(_windows(sound)), filters) + FLOOR)
    values, real = _averaged(features, (count + HOP - 1) // HOP, extractor.rate)
    return {name: values, mask_key(name): real}


def _windows(sound: Tensor) -> Tensor:
    """[batch, windows, WINDOW], each centred on a multiple of the hop."""
    batch, samples, _ = ops.shape(sound)
    padded = ops.pad(sound, [[0, 0], [WINDOW // 2, WINDOW // 2 - 1 - (samples - 1) % HOP], [0, 0]])
    blocks, size = ops.reshape(padded, (batch, -1, _BLOCK)), WINDOW // _BLOCK
    return ops.concatenate([blocks[:, at : (at + 1 - size) or None : HOP // _BLOCK] for at in range(size)], axis=-1)


def _power(windows: Tensor) -> Tensor:
    """The squared Fourier transform, as two small products: not every runtime has a transform of its own."""
    first, second = map(ops.convert_to_tensor, fourier_factors())
    x = ops.transpose(ops.reshape(windows * TAPER.astype("float32"), (-1, WINDOW)), (1, 0))
    x = first @ ops.reshape(x, (first.shape[1], -1))
    real, imaginary = ops.split(second @ ops.reshape(x, (_ROWS, 2 * _COLUMNS, -1)), 2, axis=1)
    power = ops.transpose(ops.square(real) + ops.square(imaginary), (2, 1, 0))
    return ops.reshape(power, (ops.shape(windows)[0], -1, FFT // 2))


def fourier_factors() -> tuple[np.ndarray, np.ndarray]:
    """The sums over a and over b, each with its real and imaginary parts as rows.

    With n = a COLUMNS + b, k = c + d ROWS and w = exp(-2 pi i / FFT): X_k = sum_b w^(b k) sum_a w^(a COLUMNS c) x_n.
    """
    a, b, c, d = (np.arange(size) for size in (WINDOW // _COLUMNS, _COLUMNS, _ROWS, _COLUMNS // 2))
    first = np.exp(-2j * np.pi * np.outer(c, a) / _ROWS)
    second = np.exp(-2j * np.pi * (c[:, None, None] + d[:, None] * _ROWS) * b / FFT)
    return (
        np.stack([first.real, first.imag], axis=1).reshape(2 * _ROWS, -1).astype("float32"),
        np.block([[second.real, -second.imag], [second.imag, second.real]]).astype("float32"),
    )


def _averaged(features: Tensor, count: Tensor, rate: float) -> Stream:
    """As `average_to`, for samples of which the first `count` [batch, 1] windows are real."""
    windows = ops.shape(features)[1]
    if rate == OWN_RATE:
        return Stream(features, step_numbers(windows) < count)
    steps, per = (Fraction(float(rate)).limit_denominator(1000) / OWN_RATE).as_integer_ratio()
    step = ops.expand_dims(step_numbers((windows - 1) * steps // per + 1), 0)
    start, stop = (ops.minimum((at * per + steps - 1) // steps, count) for at in (step, step + 1))
    total = sum(
        masked(gather_steps(features, ops.minimum(start + offset, windows - 1)), start + offset < stop).values
        for offset in range(-(-per // steps))
    )
    return Stream(total / ops.expand_dims(ops.maximum(ops.cast(stop - start, "float32"), 1), -1), start < stop)


def log_mel_arrays(extractor: LogMel, name: str, batch: Arrays) -> Arrays:
    """The same by the extractor itself, for the check."""
    sound = np.nan_to_num(batch[name][..., 0], posinf=0, neginf=0)
    clips = [row[real != 0] for row, real in zip(sound, batch[mask_key(name)], strict=True)]
    found = [extractor.from_samples(clip) if len(clip) else np.zeros((0, extractor.bands), "float32") for clip in clips]
    stream = Ragged.from_lengths(np.concatenate(found), np.array([len(steps) for steps in found]))
    return dict(zip((name, mask_key(name)), stream.padded(np.arange(len(found)), stream.lengths.max()), strict=True))
