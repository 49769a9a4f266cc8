"""Times the verbs on made-up sensors, and on ten times as much: python -m benchmarks.verbs"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import keras_mmfusion as mmf
from benchmarks.continuous import WINDOW, write_recording
from benchmarks.run import duration

SIZES = (200, 2000)


def sensors(samples: int) -> tuple[dict[str, list[np.ndarray]], np.ndarray, np.ndarray]:
    """Three ragged streams at different rates, five classes and ten people."""
    random = np.random.default_rng(0)
    labels, seconds = np.arange(samples) % 5, random.uniform(2, 4, samples)
    streams = {
        name: [
            random.normal(0, 1 + label / 4, (int(rate * s), width)) for label, s in zip(labels, seconds, strict=True)
        ]
        for name, (rate, width) in {"motion": (32, 6), "pulse": (16, 1), "skin": (4, 2)}.items()
    }
    return streams, labels, random.integers(10, size=samples)


def jobs(samples: int, folder: Path) -> dict[str, Callable[[], Any]]:
    streams, labels, people = sensors(samples)
    data = mmf.data.from_arrays(streams, labels, groups=people)
    once = {"epochs": 1, "verbose": 0}
    model = mmf.train("mfn", data, **once)
    write_recording(folder / "recording", samples // SIZES[0])
    write_recording(folder / "training", 1)
    (folder / "training" / "labels.csv").write_text("start,end,label\n0,100,sit\n100,200,walk\n")
    windowed = mmf.zoo.mfn(mmf.data.load(folder / "training", window=WINDOW, split="train"))
    hours = np.zeros((samples * 900, 3))
    return {
        "`train`, one epoch": partial(mmf.train, "mfn", data, **once),
        '`train("minirocket")`': partial(mmf.train, "minirocket", data, verbose=0),
        '`train("auto")`, one epoch': partial(mmf.train, "auto", data, **once),
        "`cross_validate`, three folds of one epoch": partial(mmf.cross_validate, "mfn", data, folds=3, **once),
        "`FusionClassifier.fit`, one epoch": partial(
            mmf.sklearn.FusionClassifier("mfn", epochs=1).fit, streams, labels
        ),
        "`robustness`": partial(mmf.robustness, model, data.test),
        "`timeline`, 1 or 10 hours": partial(mmf.timeline, windowed, folder / "recording"),
        "`live`, the same in one push": partial(mmf.live(windowed).push, {"acc": hours, "gyro": hours}),
        "`save_preset`": partial(mmf.zoo.save_preset, model, folder / "preset"),
    }


def main() -> None:
    warnings.simplefilter("ignore")
    times: dict[str, list[float]] = {}
    for samples in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for title, job in jobs(samples, Path(folder)).items():
                start = time.perf_counter()
                job()
                times.setdefault(title, []).append(time.perf_counter() - start)
                print(f"{samples} samples, {title}: {duration(times[title][-1])}", file=sys.stderr)
    print(f"| work | {SIZES[0]:,} samples | {SIZES[1]:,} samples |\n|---|---|---|")
    for title, found in times.items():
        print(f"| {title} | {' | '.join(map(duration, found))} |")


if __name__ == "__main__":
    main()
