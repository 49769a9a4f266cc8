"""Trains from saved folders of MOSEI's shape and of several sizes: `python -m benchmarks.scale`.

Every stream is at its full length, the worst case for reading. Each size runs in a new process, which opens the
folder, fits the scaling, takes the fingerprint, trains, and then reads a whole epoch's batches.

Memory is that process's peak resident size, which counts the pages of a mapped file while they are mapped. The
library unmaps them after each batch. The system may keep them in its file cache, which is not counted, and which it
gives up when memory is short. The input's time is that spent making batches inside `fit`, with the files in that
cache, and again for an epoch that starts after they were dropped from it.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

SHAPES = {"text": (50, 300), "audio": (500, 74), "vision": (500, 35)}
BATCH_SIZE = 32
_DISTINCT = 256
_WARM_UP_STEPS = 3


def write(folder: Path, count: int) -> float:
    """Saves `count` samples, which repeat a few random ones, split as MOSEI is. Returns the seconds."""
    import numpy as np

    import keras_mmfusion as mmf

    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal((_DISTINCT, *shape), "float32") for name, shape in SHAPES.items()}
    # Copies, since a saved folder would store the steps of repeated samples only once.
    copies = {name: x[np.arange(count) % _DISTINCT] for name, x in inputs.items()}
    split = np.array(["train", "valid", "test"])[np.digitize(np.arange(count) / count, [0.71, 0.79])]
    data = mmf.data.from_arrays(copies, random.uniform(-3, 3, count), split=split)
    return _timed(lambda: data.save(folder))[0]


def train(folder: Path, name: str, steps: int | None) -> dict[str, float]:
    import keras_mmfusion as mmf

    # isort: split
    import keras

    reads, ends = [], []

    class TimedBatches(mmf.data.Batches):
        def __getitem__(self, index: int) -> Any:
            seconds, batch = _timed(lambda: mmf.data.Batches.__getitem__(self, index))
            reads.append(seconds)
            return batch

    class Clock(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            float(logs["loss"])  # waits for the step, so that reading the next batch does not overlap it
            ends.append(time.perf_counter())

    opening, data = _timed(lambda: mmf.data.load(folder))
    scaling, model = _timed(lambda: getattr(mmf.zoo, name)(data, strides="auto", movement=True, spread=True))
    hashing, _ = _timed(data.fingerprint)
    batches = TimedBatches(data.train, BATCH_SIZE, shuffle=True, seed=0)
    model.fit(
        batches, steps_per_epoch=steps and min(steps, len(batches)), shuffle=False, callbacks=[Clock()], verbose=0
    )
    step = statistics.median(b - a for a, b in zip(ends[_WARM_UP_STEPS:], ends[_WARM_UP_STEPS + 1 :], strict=False))
    cached = statistics.mean(reads[_WARM_UP_STEPS:])
    _drop_from_cache(folder)
    uncached = _timed(lambda: sum(1 for _ in batches))[0] / len(batches)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "open, s": opening,
        "build and fit scaling, s": scaling,
        "fingerprint, s": hashing,
        "steps trained": len(ends),
        "step, ms": 1000 * step,
        "input, ms": 1000 * cached,
        "input, % of a step": 100 * cached / step,
        "uncached input, ms": 1000 * uncached,
        "uncached input, % of a step": 100 * uncached / (step - cached + uncached),
        "peak memory, MB": peak / 1e6,
    }


def _timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def _drop_from_cache(folder: Path) -> None:
    for path in folder.iterdir() if hasattr(os, "posix_fadvise") else ():
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2300, 23000], help="numbers of samples")
    parser.add_argument("--model", default="mult")
    parser.add_argument("--steps", type=int, help="training steps; default: an epoch")
    parser.add_argument("--scratch", type=Path, default=Path(), help="a folder on disk, with 280 kB free a sample")
    arguments = parser.parse_args()
    columns = []
    for count in arguments.sizes:
        with tempfile.TemporaryDirectory(dir=arguments.scratch, prefix="scale-") as scratch:
            folder = Path(scratch, "data")
            saving = _in_new_process(write, folder, count)
            size = sum(path.stat().st_size for path in folder.iterdir())
            found = _in_new_process(train, folder, arguments.model, arguments.steps)
            columns.append({"on disk, MB": size / 1e6, "save, s": saving, **found})
    print("| samples | " + " | ".join(f"{count:,}" for count in arguments.sizes) + " |")
    print("|---|" + "---:|" * len(columns))
    for row in columns[0]:
        print(
            f"| {row} | " + " | ".join(f"{column[row]:,.{2 if column[row] < 10 else 0}f}" for column in columns) + " |"
        )


if __name__ == "__main__":
    main()
