"""Starts the further processes that torch's DDP needs, on this machine."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch

from keras_mmfusion.children import Child
from keras_mmfusion.zoo.registry import list_models

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


@contextmanager
def process_group(count: int, job: Callable[[], Any]) -> Iterator[None]:
    """Makes this process the first of `count`, while the others run `job`."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        meeting = os.path.join(folder, "meeting")
        threads = max(torch.get_num_threads() // count, 1)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        children = [stack.enter_context(Child()) for _ in range(1, count)]
        for rank, child in enumerate(children, 1):
            child.start(partial(_follow, job, (meeting, rank, count, threads)), list_models())
            child.receive()  # joining would wait half an hour for one that has died
        _join(meeting, 0, count, threads)
        stack.callback(torch.distributed.destroy_process_group)
        try:
            yield
        except RuntimeError:  # torch says only that a connection broke, and the process that broke it says why
            for child in children:
                with suppress(subprocess.TimeoutExpired):
                    child.process.wait(5)
                    child.receive()
            raise


def _follow(job: Callable[[], Any], place: tuple[str, int, int, int], send: Callable[[Any], None]) -> None:
    send("ready")
    _join(*place)
    job()


def _join(meeting: str, rank: int, count: int, threads: int) -> None:
    torch.set_num_threads(threads)
    if on_gpus := torch.cuda.is_available():
        torch.cuda.set_device(rank)
    unset = [name for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, _LOOPBACK))
    try:
        store = torch.distributed.FileStore(meeting, count)  # not a file:// address, which torch does not unescape
        torch.distributed.init_process_group("nccl" if on_gpus else "gloo", store=store, rank=rank, world_size=count)
        torch.distributed.barrier()  # NCCL connects only on first use
    finally:
        for name in unset:
            del os.environ[name]
