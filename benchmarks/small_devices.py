"""What `quantize="full_int8"` gains and loses on `watch`, beside the TFLite file that is exported by default."""

import argparse
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools.flatbuffer_utils import read_model

MODELS = {
    "MulT": ("mult", {}),
    "MFN": ("mfn", {}),
    "GRAMformer": ("gramformer", {}),
    "MulT, `width=24`": ("mult", {"width": 24}),
}
STEPS, CALLS, TURNS = 200, 20, 200


def calls(path: Path) -> Callable[[], Any]:
    run, random = Interpreter(str(path), num_threads=1).get_signature_runner(), np.random.default_rng(0)
    inputs = {
        name: np.ones((1, STEPS), "int32") if name.endswith("_mask") else random.normal(size=(1, STEPS, 3)).astype("f4")
        for name in run.get_input_details()
    }
    return lambda: run(**inputs)


def microseconds(*paths: Path) -> np.ndarray:
    """The CPU time of a call to each file, in the best of several turns."""
    timers = [timeit.Timer(calls(path), timer=time.thread_time) for path in paths]
    return np.min([[timer.timeit(CALLS) for timer in timers] for _ in range(TURNS)], axis=0) / CALLS * 1e6


def constant_bytes(path: Path) -> int:
    """The weights and every other constant: the file without its graph and its description."""
    file = read_model(path)
    buffers = {tensor.buffer for graph in file.subgraphs for tensor in graph.tensors}
    return sum(len(file.buffers[index].data) for index in buffers if file.buffers[index].data is not None)


def print_row(title: str, runs: Path) -> None:
    import keras_mmfusion as mmf

    # isort: split
    import keras

    (name, options), data = MODELS[title], mmf.data.load("watch")
    folder = runs / "-".join([name, *map(str, options.values())])
    if not (folder / "model.keras").exists():
        mmf.train(name, data, directory=folder, verbose=0, **options)
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    usual = mmf.export(model, folder / "usual.tflite", overwrite=True)
    small = mmf.export(model, folder / "small.tflite", static=True, quantize="full_int8", data=data, overwrite=True)
    before, after = microseconds(usual.path, small.path)
    cells = [
        *(f"{small.metrics[side]['accuracy']:.1%}" for side in ("keras", "exported")),
        *(f"{size / 1000:.0f}" for size in (usual.size_bytes, small.size_bytes, constant_bytes(small.path))),
        f"{small.arena_bytes / 1000:.0f}" if small.arena_bytes else small.micro_fault,
        f"{before:.0f}, {after:.0f} ({before / after:.1f}x)",
    ]
    print(f"| {' | '.join([title, *cells])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, help="a folder that keeps the trained models, for the next time")
    runs = parser.parse_args().runs
    print("| model | Keras | int8 | default, kB | int8, kB | its weights, kB | arena, kB | µs: default, int8 |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for title in MODELS:
            print_row(title, (runs or Path(scratch)).resolve())


if __name__ == "__main__":
    main()
