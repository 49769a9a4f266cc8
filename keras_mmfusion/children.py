"""Runs a job in a new interpreter, which never imports the caller's script and never outlives the caller.

multiprocessing's workers import the script. loky's outlive a killed caller, and get a copy of a memory-mapped array.
"""

import ctypes
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import keras
import numpy as np

from keras_mmfusion.zoo.registry import lookup, register

# A job is called with a function that sends a value back.
Job = Callable[[Callable[[Any], None]], None]
# Standard output carries the answers, so it is set aside before an import can print to it.
_START = f"import os; answers = os.dup(1); os.dup2(2, 1); from {__name__} import _serve; _serve(answers)"
_LOG_LINES = 5
_PR_SET_PDEATHSIG = 1


def can_import(definition: Any) -> bool:
    """Whether a child could find this class or function: not if it is defined in a script or a notebook."""
    module = definition.__module__
    return module != "__main__" and module in sys.modules and "<" not in getattr(definition, "__qualname__", "<")


def call_in_child(function: Callable[[], Any], models: Iterable[str] = (), **environment: str) -> Any:
    with Child(**environment) as child:
        child.start(partial(_send_result, function), models)
        return child.receive()


def _send_result(function: Callable[[], Any], send: Callable[[Any], None]) -> None:
    send(function())


class Child:
    """A context manager: leaving it ends the process."""

    def __init__(self, **environment: str) -> None:
        inherited = {"KERAS_BACKEND": keras.backend.backend(), "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        environment = {**os.environ, **inherited, **environment}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self.process: Any = subprocess.Popen([sys.executable, "-P", "-c", _START], env=environment, **pipes)

    @classmethod
    def with_share(cls, index: int, count: int) -> "Child":
        """One of `count` children that divide this process's cores and GPUs between them."""
        if count == 1:
            return cls()
        can_pin = hasattr(os, "sched_getaffinity")
        cores = sorted(os.sched_getaffinity(0)) if can_pin else list(range(os.cpu_count() or 1))
        cores, gpus = cores[index % len(cores) :: count], _gpus()
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(len(cores)))
        gpu = {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)], "TF_FORCE_GPU_ALLOW_GROWTH": "true"} if gpus else {}
        child = cls(**{name: os.environ.get(name, value) for name, value in threads.items()}, **gpu)
        if can_pin:  # XLA makes a thread for each core that it may use, and has no setting for that
            os.sched_setaffinity(child.process.pid, cores)
        return child

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: Any) -> None:
        self.process.kill()
        self.process.wait()
        for file in (self.process.stdin, self.process.stdout, self._log):
            with suppress(BrokenPipeError):
                file.close()

    def start(self, job: Job, models: Iterable[str] = ()) -> None:
        """`models` names those that the job needs in the registry."""
        entries = [(entry.builder, entry.recipe) for entry in map(lookup, models) if can_import(entry.builder)]
        with suppress(BrokenPipeError):  # `receive` says why
            _Pickler(self.process.stdin, pickle.HIGHEST_PROTOCOL).dump((job, entries, keras.config.dtype_policy().name))
            self.process.stdin.flush()

    def receive(self) -> Any:
        """The job's next value. Raises what the job raised, or `ChildProcessError` if the process died."""
        try:
            answer = pickle.load(self.process.stdout)  # the only pickles that are read come through these pipes
        except EOFError:
            status = self.process.wait()
            self._log.seek(0)
            last_words = "\n".join(self._log.read().decode(errors="replace").strip().splitlines()[-_LOG_LINES:])
            raise ChildProcessError(f"A child process ended with status {status}. {last_words}".strip()) from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def _gpus() -> list[str]:
    """Those that the backend sees, as CUDA_VISIBLE_DEVICES names them."""
    library = sys.modules[backend := keras.backend.backend()]
    if backend == "torch":
        numbers = list(range(library.cuda.device_count()))
    elif backend == "jax":
        numbers = [device.local_hardware_id for device in library.local_devices() if device.platform == "gpu"]
    else:
        numbers = [int(device.name.rpartition(":")[2]) for device in library.config.get_visible_devices("GPU")]
    stated = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [stated.split(",")[number] if stated else str(number) for number in numbers]


class _Pickler(pickle.Pickler):
    """Sends a memory-mapped array as its place in the file, since it may be larger than memory."""

    def reducer_override(self, value: Any) -> Any:
        root = value
        while isinstance(root, np.ndarray) and isinstance(root.base, np.ndarray):
            root = root.base
        if not (
            isinstance(root, np.memmap) and root.mode == "r" and os.path.isfile(root.filename or "") and value.size
        ):
            return NotImplemented
        offset = root.offset + value.ctypes.data - root.ctypes.data
        return _mapped, (root.filename, value.shape, value.dtype, offset, value.strides)


def _mapped(path: str, shape: Any, dtype: Any, offset: int, strides: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r").base, offset, strides)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _serve(answers: int) -> None:
    if sys.platform == "linux":  # the thread below cannot run while native code that is stuck holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    job, entries, policy = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    keras.config.set_dtype_policy(policy)
    for builder, recipe in entries:
        register(recipe, {})(builder)
    with open(answers, "wb", buffering=0) as pipe:
        try:
            job(lambda value: pickle.dump(value, pipe))
        except Exception as error:  # a backend's own errors may not survive pickling
            builtin = type(error).__module__ == "builtins"
            pickle.dump(error if builtin else RuntimeError(f"{type(error).__name__}: {error}"), pipe)
