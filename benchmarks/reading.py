"""Measures the limits of reading: a million rows against pandas, overlapping windows, and a large log's conversion.

    python -m benchmarks.reading [--gigabytes 10] [--folder SCRATCH]

Each row runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

MILLION = 10**6


def write_log(path: Path, rows: int) -> None:
    """Six sensors at 100 Hz, with a new label each minute."""
    noise = np.random.default_rng(0).normal(size=(6, min(rows, MILLION))).round(4)
    names = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]
    with path.open("wb") as file:
        for first in range(0, rows, MILLION):
            row = np.arange(first, first + noise.shape[1])
            labels = pl.Series(["walk", "sit", "run"]).gather(row // 6000 % 3)
            frame = pl.DataFrame({"time": row / 100, **dict(zip(names, noise, strict=True)), "label": labels})
            frame.write_csv(file, include_header=not first)


def write_zeros(path: Path, gigabytes: int) -> None:
    archive = zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("a.npy", "w", force_zip64=True) as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1024 * gigabytes, 512, 512)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(1024 * gigabytes):
            file.write(bytes(2**20))


def seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(row: str, path: Path) -> dict[str, float]:
    import pandas as pd

    import keras_mmfusion as mmf

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    def refusal() -> None:
        try:
            mmf.data.load(path)
        except ValueError:
            return
        raise AssertionError("It was not refused.")

    warnings.simplefilter("ignore")
    before = peak()
    if row == "million":
        pairs = [(seconds(lambda: mmf.data.load(path, window=2)), seconds(lambda: pd.read_csv(path))) for _ in range(7)]
        ours, theirs = np.median(pairs, axis=0)
        return {"CPU s": ours, "pandas.read_csv, CPU s": theirs, "ratio": ours / theirs}
    work = {
        "overlap": lambda: mmf.data.load(path, window=30, hop=0.01),
        "archive": refusal,
        "convert": lambda: mmf.data.convert(path, path.with_name("converted"), window=2),
    }
    return {"CPU s": seconds(work[row]), "peak GB": peak(), "of which imports": before}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=10, help="of the log that is converted")
    parser.add_argument("--folder", help="for the files, which need twice that")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure[0], Path(arguments.measure[1]))))
        return
    rows = {
        "million": ("log.csv", write_log, MILLION),
        "overlap": ("log.csv", write_log, 450_000),
        "archive": ("data.npz", write_zeros, 7),
        "convert": ("log.csv", write_log, int(arguments.gigabytes * 17) * MILLION),
    }
    for row, (name, write, size) in rows.items():
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            write(path := Path(folder, name), size)
            command = [sys.executable, "-m", "benchmarks.reading", "--measure", row, str(path)]
            found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            figures = ", ".join(f"{key} {value:.2f}" for key, value in found.items())
            print(f"{row} ({path.stat().st_size / 1e6:,.0f} MB): {figures}", flush=True)


if __name__ == "__main__":
    main()
