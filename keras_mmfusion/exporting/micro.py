"""Checks a TFLite file of fixed shapes in TFLite Micro, and measures the memory that it needs there."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_mmfusion import extras
from keras_mmfusion.exporting.interface import Interface
from keras_mmfusion.exporting.probes import Probe
from keras_mmfusion.exporting.running import windows_of


class Micro(NamedTuple):
    """The arena in which the file agreed with Keras, or else why there is none."""

    arena_bytes: int | None = None
    fault: str | None = None


def check_in_micro(path: Path, interface: Interface, probes: Sequence[Probe], tolerance: float) -> Micro:
    """A fault is no error, since the file has passed in LiteRT, which is all that a phone needs."""
    if interface.form.quantize in ("float16", "int8"):
        return Micro(fault=f"It cannot widen {interface.form.quantize} kernels. Use quantize='full_int8'.")
    if not find_spec("tflite_micro"):
        return Micro(fault=f"It is not installed: {extras.install_command('micro')}")
    windows = [window for probe in probes for window in windows_of(interface, probe.inputs)]
    with tempfile.TemporaryDirectory() as folder:
        inputs, results = Path(folder, "inputs.npz"), Path(folder, "results.npz")
        np.savez(inputs, *(np.stack([window[name] for window in windows]) for name in interface.inputs))
        script = Path(__file__).with_name("micro_process.py")
        ended = subprocess.run([sys.executable, "-P", script, path, inputs, results], capture_output=True, text=True)
        if ended.returncode:
            said = ended.stderr.strip().splitlines()
            return Micro(fault=said[0] if said else f"It ended with status {ended.returncode}.")
        with np.load(results) as found:
            outputs, arena = found["outputs"], int(found["arena"])
    parts = np.split(outputs, np.cumsum([len(probe.expected) for probe in probes])[:-1])
    worst = max(map(Probe.difference, probes, parts))
    return Micro(arena) if worst <= tolerance else Micro(fault=f"There it differs from Keras by {worst:.2g}.")
