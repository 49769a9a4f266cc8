"""Times several processes in turn, so that a noisy machine treats them alike."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Job:
    """A function of `ours.py` or `peer.py`. `scale` turns one repeat's time into the row's unit of work."""

    function: str
    arguments: dict[str, Any] = field(default_factory=dict)
    scale: float = 1.0
    module: str | None = None  # of benchmarks/, in place of those two


class Result(NamedTuple):
    seconds: float  # the median
    spread: float  # (slowest - fastest) / median
    peak_bytes: int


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


def measure(jobs: dict[str, Job], repeats: int, start: str = "warm") -> dict[str, Result]:
    """Runs each engine's job: "peer..." or a backend's name.

    `start` is "warm" to time after one untimed run, "cold" to time the first run of a new process, or "process"
    to count its start and imports too.
    """
    samples: dict[str, list[tuple[float, int]]] = {engine: [] for engine in jobs}
    with ExitStack() as stack:
        workers = {}
        for engine, job in jobs.items() if start == "warm" else ():
            workers[engine] = _Worker(engine, job, stack)
            workers[engine].repeat()
        for _ in range(repeats):
            for engine, job in jobs.items():
                samples[engine].append(workers[engine].repeat() if workers else _once(engine, job, start))
    results = {}
    for engine, found in samples.items():
        times = [seconds * jobs[engine].scale for seconds, _ in found]
        median = statistics.median(times)
        results[engine] = Result(median, (max(times) - min(times)) / median, max(peak for _, peak in found))
    return results


def _once(engine: str, job: Job, start: str) -> tuple[float, int]:
    with ExitStack() as stack:
        worker = _Worker(engine, job, stack)
        seconds, peak = worker.repeat()
        # The start happens once, so it is kept out of the scaling that follows.
        start_up = time.perf_counter() - worker.started - seconds if start == "process" else 0
        return seconds + start_up / job.scale, peak
