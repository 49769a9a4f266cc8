"""Many runs of one model: in this process, or side by side in others."""

import gc
import json
import os
import sys
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.children import Child, can_import
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.inference.outputs import model_outputs
from keras_mmfusion.inference.scoring import output_rows
from keras_mmfusion.training.devices import choose_devices
from keras_mmfusion.training.dispatch import train_any
from keras_mmfusion.tuning.compile_once import CompileOnce
from keras_mmfusion.zoo.presets import AUTO
from keras_mmfusion.zoo.registry import lookup
from keras_mmfusion.zoo.sources import Source

# TensorFlow never frees what XLA has compiled, so there a process ends after this many runs.
_TENSORFLOW_RUNS = 10
_BATCH = 32


class Job(NamedTuple):
    data: Dataset
    seed: int
    directory: Path | None


class Run(NamedTuple):
    """What is kept of a trained model: its `outputs` on "valid" and any "test" split, and its cost."""

    outputs: dict[str, np.ndarray]
    parameters: int
    history: list[dict[str, float]]

    @property
    def seconds(self) -> float:
        return round(sum(epoch["seconds"] for epoch in self.history), 2)


class Runner:
    """Make it before any model is built, while the backend's devices can still be set up.

    Attributes:
        rank: This process's number among those that train one model. Only the first prints and writes.
    """

    def __init__(self, devices: int = 1, workers: int = 1) -> None:
        self.devices, self.workers = devices, checks.positive("workers", workers)
        if workers > 1 and devices != 1:
            raise ValueError("`workers` gives each run a device of its own, so it does not go with `devices`.")
        if workers > 1:  # or this process would take most of the first worker's GPU
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self._apart = keras.backend.backend() == "tensorflow" and _leave_gpu_memory_to_children()
        self.rank = choose_devices(devices).rank

    def __call__(self, model: Source, options: Mapping[str, Any], jobs: Sequence[Job]) -> Generator[Run, None, None]:
        """Trains `model` for each job, as `mmf.train` would. The runs come in the jobs' order."""
        options, workers = {"devices": self.devices, **options}, min(self.workers, len(jobs))
        try:
            if (workers > 1 or self._apart) and _reaches_a_child(model, options):
                size = workers * _TENSORFLOW_RUNS if keras.backend.backend() == "tensorflow" else len(jobs)
                for start in range(0, len(jobs), size):
                    yield from _in_children(model, options, jobs[start : start + size], workers)
                return
            if workers > 1:
                warnings.warn(
                    "The runs take turns in this process. Other `workers` cannot be given a model that is defined "
                    "in a script or a notebook, nor options that are objects, such as callbacks.",
                    stacklevel=2,
                )
            yield from _runs(model, options, jobs)
        finally:
            if keras.backend.backend() == "jax":
                sys.modules["jax"].clear_caches()
            gc.collect()


def _runs(model: Source, options: Mapping[str, Any], jobs: Sequence[Job]) -> Iterator[Run]:
    if len(jobs) > 1 and options["devices"] == 1 and model != AUTO and keras.backend.backend() == "jax":
        options = {**options, "callbacks": [CompileOnce(), *(options.get("callbacks") or ())]}
    for job in jobs:
        yield _run(model, options, job)
        gc.collect()  # a model refers to itself


def _run(model: Source, options: Mapping[str, Any], job: Job) -> Run:
    trained = train_any(model, job.data, seed=job.seed, directory=job.directory, verbose=0, **options)
    splits = filter(len, (job.data.valid, job.data.test))
    outputs = {split.name: output_rows(split, model_outputs(trained, split, _BATCH)) for split in splits}
    # Copied, since Keras's own containers refer to the model.
    history = list(map(dict, (trained.training_record or {})["history"]))
    return Run(outputs, trained.count_params(), history)


def _reaches_a_child(model: Source, options: Mapping[str, Any]) -> bool:
    try:
        json.dumps(list(options.values()), default=lambda x: x.tolist() if hasattr(x, "tolist") else os.fspath(x))
    except TypeError:
        return False
    return model == AUTO or can_import(lookup(model).builder if isinstance(model, str) else model)


def _send_runs(model: Source, options: Mapping[str, Any], jobs: Sequence[Job], send: Callable[[Any], None]) -> None:
    for run in _runs(model, options, jobs):
        send(run)


def _in_children(model: Source, options: Mapping[str, Any], jobs: Sequence[Job], workers: int) -> Iterator[Run]:
    workers, registered = min(workers, len(jobs)), [model] if isinstance(model, str) and model != AUTO else []
    with ExitStack() as stack:
        # A thread for each child takes its answers as they come, so that none waits for another.
        readers = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(workers)]
        children = [stack.enter_context(Child.with_share(index, workers)) for index in range(workers)]
        for index, child in enumerate(children):
            child.start(partial(_send_runs, model, options, jobs[index::workers]), registered)
        for answer in [readers[n % workers].submit(children[n % workers].receive) for n in range(len(jobs))]:
            yield answer.result()


def _leave_gpu_memory_to_children() -> bool:
    """False if it is too late for that, or if a child would see GPUs that the user has hidden."""
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    if gpus != tf.config.get_visible_devices("GPU"):
        return False
    try:
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    except (RuntimeError, ValueError):
        return False
    return True
