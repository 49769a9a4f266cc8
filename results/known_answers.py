"""Made-up tasks whose answer is known, each with two streams and two classes. A sound default scores 95% on all."""

from collections.abc import Callable

import numpy as np

import keras_mmfusion as mmf
from keras_mmfusion.data import Dataset

_SIZES = {"train": 500, "valid": 150, "test": 400}
Streams = tuple[np.ndarray, np.ndarray]


def warmer(random: np.random.Generator, label: int) -> Streams:
    """Which of two temperatures is warmer by 0.5 degrees, while the room's varies by 5."""
    room = 20 + 5 * random.normal()
    return tuple(room + 0.5 * (label == side) + 0.1 * random.normal(size=(60, 1)) for side in (0, 1))


def spike(random: np.random.Generator, label: int) -> Streams:
    """Whether one step among 400 is 8 deviations high."""
    values = random.normal(size=(400, 1))
    values[random.integers(400)] += 8 * label
    return values, random.normal(size=(100, 2))


def first(random: np.random.Generator, label: int) -> Streams:
    """Which of two events came first, in streams of different rates. They are at least a tenth of the sample apart."""
    early = random.uniform(0.05, 0.85)
    times = np.array([early, random.uniform(early + 0.1, 0.95)])[:: 1 if label else -1]
    clocks = [np.linspace(0, 1, steps)[:, None] for steps in (200, 50)]
    bumps = [np.exp(-(((clock - time) / 0.02) ** 2)) for clock, time in zip(clocks, times, strict=True)]
    return tuple(bump + 0.1 * random.normal(size=bump.shape) for bump in bumps)


def xor(random: np.random.Generator, label: int) -> Streams:
    """Whether exactly one of two levels is high."""
    high = random.integers(2)
    return high + 0.5 * random.normal(size=(50, 1)), (high ^ label) + 0.5 * random.normal(size=(80, 1))


def _tone(random: np.random.Generator, hertz: float, size: float) -> Streams:
    wave = size * np.sin(2 * np.pi * (hertz * np.arange(400)[:, None] / 200 + random.random()))
    return wave + 0.5 * random.normal(size=wave.shape), random.normal(size=(100, 2))


def vibration(random: np.random.Generator, label: int) -> Streams:
    """Whether there is a vibration at 60 Hz, in two seconds at 200 Hz."""
    return _tone(random, 60, 0.5 * label)


def pitch(random: np.random.Generator, label: int) -> Streams:
    """Whether a tone is at 40 or at 45 Hz."""
    return _tone(random, 40 + 5 * label, 1)


TASKS: dict[str, Callable[[np.random.Generator, int], Streams]] = {
    task.__name__: task for task in (warmer, spike, first, xor, vibration, pitch)
}


def load(name: str) -> Dataset:
    random, split = np.random.default_rng(0), np.repeat(list(_SIZES), list(_SIZES.values()))
    labels = np.arange(len(split)) % 2
    a, b = zip(*(TASKS[name](random, label) for label in labels), strict=True)
    return mmf.data.from_arrays({"a": np.stack(a), "b": np.stack(b)}, labels, split=split)
