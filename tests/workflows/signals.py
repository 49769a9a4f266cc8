"""Sensor signals, and quick models that remember having been read from them."""

import warnings
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import keras_mmfusion as mmf
from tests.helpers import normal, randomize
from tests.workflows.pooled import pooled

COLUMNS = ["recording", "start", "end", "prediction", "confidence", "coverage", "flags"]
RATES = {"acc": 20, "gyro": 10}
CLASSES = np.array(["sit", "walk", "=run"])


def sensor(name, rate, seconds=30, start=0.0, jitter=0.0, seed=0):
    """Its level tells the class, which changes every 10 s."""
    elapsed = np.arange(round(seconds * rate)) / rate
    values = normal(len(elapsed), 2, seed=seed + len(name)) + (elapsed // 10 % 3)[:, None]
    times = start + elapsed + np.random.default_rng(seed + rate).uniform(-jitter, jitter, len(elapsed)) / rate
    return pd.DataFrame({"time": times.round(6), f"{name}_x": values[:, 0], f"{name}_y": values[:, 1]})


def sensors(rates=RATES, **options):
    return {name: sensor(name, rate, **options) for name, rate in rates.items()}


def log(rate=20, **options):
    return sensor("acc", rate, **options).merge(sensor("gyro", rate, **options), on="time")


def write(frames, path):
    """A log as a file, or each sensor's frame as a file in a folder."""
    for name, frame in frames.items() if isinstance(frames, dict) else [(None, frames)]:
        file = path / f"{name}.csv" if name else path
        file.parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(file, index=False)
    return path


@cache
def model_of(layout, **options):
    """An untrained model whose data was a "log" of both sensors, or "files" at their own rates."""
    with TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        for person in range(3):
            if layout == "log":
                frame = log(seed=person)
                write(frame.assign(label=CLASSES[(frame["time"] // 10).astype(int)]), Path(name, f"p{person}.csv"))
            else:
                labels = pd.DataFrame({"start": [0, 10, 20], "end": [10, 20, 30], "label": CLASSES})
                write(sensors(seed=person) | {"labels": labels}, Path(name, f"p{person}"))
        return randomize(pooled(mmf.data.load(name, window=2, hop=1, split="train", **options)))


def same_rows(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=0, atol=2e-5)
