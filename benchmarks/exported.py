"""Batch-1 latency of each exported artifact beside the peer's model, and the time that exporting takes."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import inputs, mmsa
from benchmarks.inputs import MFN_WIDTHS, MULT_WIDTHS, Arrays
from benchmarks.measure import Job, measure, spread
from benchmarks.run import duration

ARTIFACTS = {"TF Serving": "serving", "TFLite": "model.tflite", "ONNX": "model.onnx"}
CALLS = 100


class Case(NamedTuple):
    model: str
    steps: tuple[int, ...]


# A MOSI segment averages 12 words and 4 seconds.
CASES = {
    "MulT, aligned": Case("mult", (12, 12, 12)),
    "MulT, unaligned": Case("mult", (12, 50, 60)),
    "MFN, aligned": Case("mfn", (12, 12, 12)),
}


def _samples(case: str, count: int = 1) -> Arrays:
    model, steps = CASES[case]
    arrays, _ = inputs.dense(MFN_WIDTHS if model == "mfn" else MULT_WIDTHS, count, max(steps))
    return {name: x[:, :length].copy() for (name, x), length in zip(arrays.items(), steps, strict=True)}


def peer_calls(case: str) -> Callable[[], Any]:
    from benchmarks import peer

    return peer._inference(peer.MODELS[CASES[case].model](), [(_samples(case), np.empty(0))] * CALLS)


def artifact_calls(case: str, runtime: str, path: str) -> Callable[[], Any]:
    from keras_mmfusion.exporting.formats import format_for

    arrays = _samples(case)
    arrays |= {f"{name}_mask": np.ones(x.shape[:2], "int32") for name, x in arrays.items()}
    call = format_for(Path(path)).implementation().load(Path(path, "1") if runtime == "TF Serving" else Path(path))
    return lambda: [call(arrays) for _ in range(CALLS)]


def export_case(case: str, folder: str) -> None:
    from benchmarks import ours

    model, steps = CASES[case]
    data = ours.mmf.data.from_arrays(_samples(case, 20), np.linspace(-3, 3, 20), aligned=len(set(steps)) == 1)
    built = ours.build(model, data)
    for name in ARTIFACTS.values():
        ours.mmf.export(built, Path(folder, name))


def _python(backend: str, *arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, env={**os.environ, "KERAS_BACKEND": backend})


def print_latency(case: str) -> None:
    def job(function: str, **arguments: str) -> Job:
        return Job(function, {"case": case, **arguments}, 1 / CALLS, module="exported")

    with tempfile.TemporaryDirectory() as folder:
        export = "import sys; from benchmarks.exported import export_case; export_case(*sys.argv[1:])"
        _python("tensorflow", "-c", export, case, folder)
        jobs = {key: job("artifact_calls", runtime=key, path=f"{folder}/{name}") for key, name in ARTIFACTS.items()}
        results = measure({"peer": job("peer_calls"), **jobs}, repeats=7)
    peer = results["peer"].seconds
    cells = [f"**{peer / results[key].seconds:.1f}x**, {duration(results[key].seconds)}" for key in ARTIFACTS]
    widest = f"{max(spread(result.times) for result in results.values()):.0%}"
    steps = "/".join(map(str, CASES[case].steps))
    print(f"| {' | '.join([f'{case}, {steps} steps', duration(peer), *cells, widest])} |", flush=True)


def print_export_time(backend: str) -> None:
    """From the start of a process, so with the imports, the building, the conversion and the check."""
    export, cells = "import sys, keras_mmfusion as mmf; mmf.export(mmf.zoo.mult(), sys.argv[1])", []
    with tempfile.TemporaryDirectory() as folder:
        for name in ARTIFACTS.values():
            start = time.perf_counter()
            _python(backend, "-c", export, f"{folder}/{name}")
            cells.append(duration(time.perf_counter() - start))
    print(f"| Exporting the default MulT from {backend} |  | {' | '.join(cells)} | one run |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=CASES)
    parser.add_argument("--backends", nargs="*", default=["jax"], help="those from which to time an export")
    arguments = parser.parse_args()
    mmsa.install()
    print(f"| work | peer | {' | '.join(ARTIFACTS)} | spread |\n{'|---' * (len(ARTIFACTS) + 3)}|")
    for case in arguments.cases:
        print_latency(case)
    for backend in arguments.backends:
        print_export_time(backend)


if __name__ == "__main__":
    main()
