"""Measures us beside the peer, and prints a Markdown table."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks import mmsa
from benchmarks.measure import Result, measure, spread
from benchmarks.rows import ROWS, Row

BACKENDS = [name for name in ("jax", "tensorflow", "torch") if find_spec(name)]
EXTRAS = ("agreement", "start_up", "growth")
_IMPORT = "import keras, time; t = time.perf_counter(); import keras_mmfusion; print(time.perf_counter() - t)"


def duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 1 else (1000 * seconds, "ms")
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def cell(result: Result, peer: Result | None = None) -> str:
    ratio = f"**{np.median(peer.times / result.times):.1f}x**, " if peer else ""
    return f"{ratio}{duration(result.seconds)}, {result.peak_bytes / 2**30:.1f} GiB"


def print_row(row: Row, backends: list[str]) -> None:
    peers = {f"peer: {title}": job for title, job in row.peers.items()}
    results = measure({**peers, **dict.fromkeys(backends, row.ours)}, row.repeats, row.start, row.warm_ups)
    for title in row.peers or [row.title]:
        peer = results.get(f"peer: {title}")
        widest = max(spread((peer.times if peer else 1) / results[name].times) for name in backends)
        cells = [title, cell(peer) if peer else "", *(cell(results[name], peer) for name in backends)]
        cells.append(f"{widest:.0%}" if row.repeats > 1 else "one run")
        print(f"| {' | '.join(cells)} |", flush=True)


def print_start_up(backend: str) -> None:
    def python(*arguments: str) -> tuple[str, float]:
        start, environment = time.perf_counter(), {**os.environ, "KERAS_BACKEND": backend}
        result = subprocess.run(
            [sys.executable, *arguments], capture_output=True, text=True, check=True, env=environment
        )
        return result.stdout, time.perf_counter() - start

    added = statistics.median(float(python("-c", _IMPORT)[0]) for _ in range(3))
    answer = statistics.median(python("-m", "mmfusion_cli", "--help")[1] for _ in range(3))
    print(f"\n`import keras_mmfusion` adds {duration(added)}. `mmfusion --help` takes {duration(answer)}.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", nargs="+", choices=[*ROWS, *EXTRAS], default=[*ROWS, *EXTRAS], metavar="ROW", help="%(choices)s"
    )
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--plot", type=Path, default=Path("runs/growth.png"), help="where 'growth' draws")
    arguments = parser.parse_args()
    mmsa.install()

    print(f"| work | peer | {' | '.join(arguments.backends)} | spread |\n{'|---' * (len(arguments.backends) + 3)}|")
    for name in arguments.rows:
        if name in ROWS and ROWS[name].needs_mosi and "MMFUSION_SHARED" not in os.environ:
            print(f"Skipping {name}: MMFUSION_SHARED does not name the folder with data/mosi.", file=sys.stderr)
        elif name in ROWS:
            print_row(ROWS[name], arguments.backends)
    if "start_up" in arguments.rows:
        print_start_up(arguments.backends[0])
    if "agreement" in arguments.rows:
        subprocess.run(
            [sys.executable, "-m", "benchmarks.agreement"], check=True, env={**os.environ, "KERAS_BACKEND": "torch"}
        )
    if "growth" in arguments.rows:
        from benchmarks.growth import draw_growth

        draw_growth(arguments.backends[-1], arguments.plot)


if __name__ == "__main__":
    main()
