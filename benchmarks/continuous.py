"""Times `timeline` on a day of two 50 Hz sensors, and `live` on one step at a time.

    python -m benchmarks.continuous [--models mfn mult gramformer] [--days 1] [--folder SCRATCH]

The models have their default sizes and read windows of 4 s. Each row runs in a process of its own, on the backend
that KERAS_BACKEND names, so that it includes any compilation and its peak memory is its own.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl

RATE, WINDOW, HOUR = 50, 4, 3600
SENSORS = ("acc", "gyro")


def write_recording(folder: Path, hours: int) -> None:
    """A file for each sensor, with Unix times in milliseconds."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    for sensor in SENSORS:
        with (folder / f"{sensor}.csv").open("wb") as file:
            for hour in range(hours):
                times = 1_700_000_000_000 + 1000 // RATE * np.arange(hour * HOUR * RATE, (hour + 1) * HOUR * RATE)
                values = dict(zip("xyz", random.normal(size=(3, len(times))).round(4), strict=True))
                pl.DataFrame({"time": times, **values}).write_csv(file, include_header=not hour)


def measure(name: str, folder: Path) -> dict[str, float]:
    import keras_mmfusion as mmf

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    warnings.simplefilter("ignore")
    model = getattr(mmf.zoo, name)(mmf.data.load(folder / "training", window=WINDOW, split="train"))
    before, clock, cpu = peak(), time.perf_counter(), time.process_time()
    rows = len(mmf.timeline(model, folder / "recording"))
    found = {"rows": rows, "s": time.perf_counter() - clock, "CPU s": time.process_time() - cpu}
    found |= {"peak GB": peak(), "of which before": before}
    live, pushes = mmf.live(model), {False: [], True: []}
    for step in np.random.default_rng(0).normal(size=(40 * WINDOW * RATE, 3)):
        clock = time.perf_counter()
        scored = bool(live.push(dict.fromkeys(SENSORS, step)))
        pushes[scored].append(1000 * (time.perf_counter() - clock))
    return found | {"live, ms a step": np.median(pushes[False]), "ms with a row": np.median(pushes[True])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["mfn", "mult", "gramformer"])
    parser.add_argument("--days", type=int, default=1)
    parser.add_argument("--folder", help="for the files, which need 0.3 GB a day")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure[0], Path(arguments.measure[1]))))
        return
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        write_recording(Path(folder, "recording"), 24 * arguments.days)
        write_recording(Path(folder, "training"), 1)
        Path(folder, "training", "labels.csv").write_text("start,end,label\n0,100,sit\n100,200,walk\n")
        for name in arguments.models:
            command = [sys.executable, "-m", "benchmarks.continuous", "--measure", name, folder]
            found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            print(f"{name}: {', '.join(f'{key} {value:.5g}' for key, value in found.items())}", flush=True)


if __name__ == "__main__":
    main()
