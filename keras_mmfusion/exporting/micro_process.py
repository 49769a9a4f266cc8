"""A script that runs a file in TFLite Micro: `micro_process.py FILE INPUTS.npz RESULTS.npz`.

It has a process of its own since Micro aborts on some faults, and tells of its memory only on standard error.
"""

import itertools
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from tflite_micro.python.tflite_micro.runtime import Interpreter

_AMPLE = 2**28
_KIBIBYTE = 1024


def used_bytes(content: bytes) -> int:
    interpreter = Interpreter.from_bytes(content, arena_size=_AMPLE)
    errors = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        interpreter.print_allocations()
        os.dup2(errors, 2)
        log.seek(0)
        return int(re.findall(rb"allocation total (\d+)", log.read())[0])


def in_least_arena(content: bytes) -> tuple[Any, int]:
    """Planning the arena can take more room than the plan uses."""
    used = used_bytes(content)
    for size in itertools.count(-(-used // _KIBIBYTE) * _KIBIBYTE, max(used // 64 // _KIBIBYTE, 1) * _KIBIBYTE):
        try:
            return Interpreter.from_bytes(content, arena_size=size), size
        except RuntimeError:
            if size > _AMPLE:
                break
    raise MemoryError("The model fits no arena.")


def main(file: str, inputs: str, results: str) -> None:
    interpreter, arena = in_least_arena(Path(file).read_bytes())
    outputs = []
    for sample in zip(*np.load(inputs).values(), strict=True):
        for index, values in enumerate(sample):
            interpreter.set_input(values, index)
        interpreter.invoke()
        outputs.append(np.array(interpreter.get_output(0)))
    np.savez(results, outputs=np.concatenate(outputs), arena=arena)


if __name__ == "__main__":
    main(*sys.argv[1:])
