"""Times several processes in turn, so that a noisy machine treats them alike."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class Job:
    """A function of `ours.py` or `peer.py`. `scale` turns one repeat's time into the row's unit of work."""

    function: str
    arguments: dict[str, Any] = field(default_factory=dict)
    scale: float = 1.0
    module: str | None = None  # of benchmarks/, in place of those two


class Result(NamedTuple):
    times: np.ndarray  # the seconds of each round
    peak_bytes: int

    @property
    def seconds(self) -> float:
        return float(np.median(self.times))


def spread(values: np.ndarray) -> float:
    """The width of the middle half, over the median."""
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    return float((high - low) / middle)


class _Worker:
    def __init__(self, engine: str, job: Job, stack: ExitStack) -> None:
        is_peer = engine.startswith("peer")
        command = [
            sys.executable,
            "-m",
            "benchmarks.worker",
            job.module or ("peer" if is_peer else "ours"),
            job.function,
        ]
        environment = {**os.environ, "KERAS_BACKEND": "torch" if is_peer or job.module else engine}
        environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the workers share any GPU
        self.errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        self.started = time.perf_counter()
        self.process = stack.enter_context(
            subprocess.Popen(
                [*command, json.dumps(job.arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.errors,
                text=True,
                env=environment,
                cwd=Path(__file__).parent.parent,
            )
        )

    def repeat(self) -> tuple[float, int]:
        print(file=self.process.stdin, flush=True)
        if not (reply := self.process.stdout.readline()):
            self.errors.seek(0)
            raise RuntimeError(f"{self.process.args} failed:\n{self.errors.read()[-3000:]}")
        return json.loads(reply)


def measure(jobs: dict[str, Job], repeats: int, start: str = "warm", warm_ups: int = 1) -> dict[str, Result]:
    """Runs each engine's job: "peer..." or a backend's name.

    `start` is "warm" to time after untimed runs, "cold" to time the first run of a new process, or "process"
    to count its start and imports too.
    """
    samples: dict[str, list[tuple[float, int]]] = {engine: [] for engine in jobs}
    with ExitStack() as stack:
        workers = {engine: _Worker(engine, job, stack) for engine, job in jobs.items() if start == "warm"}
        for worker in [*workers.values()] * warm_ups:
            worker.repeat()
        for _ in range(repeats):
            for engine, job in jobs.items():
                samples[engine].append(workers[engine].repeat() if workers else _once(engine, job, start))
    return {
        engine: Result(np.array(found)[:, 0] * jobs[engine].scale, max(peak for _, peak in found))
        for engine, found in samples.items()
    }


def _once(engine: str, job: Job, start: str) -> tuple[float, int]:
    with ExitStack() as stack:
        worker = _Worker(engine, job, stack)
        seconds, peak = worker.repeat()
        # The start happens once, so it is kept out of the scaling that follows.
        start_up = time.perf_counter() - worker.started - seconds if start == "process" else 0
        return seconds + start_up / job.scale, peak
