"""How long the command keeps a user waiting: python -m benchmarks.waiting"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.run import BACKENDS, duration

_HIDE = "from benchmarks.worker import hide_other_backends; hide_other_backends()"
_COMMAND = "from mmfusion_cli.main import main; raise SystemExit(main())"
_ONE_SAMPLE = """
import sys, keras_mmfusion as mmf
data = mmf.data.load("watch")
mmf.zoo.mult(weights="watch").save(sys.argv[1])
streams = {name: [next(stream.real_steps())] for name, stream in data.test.streams.items()}
mmf.data.from_arrays(streams, [0], split=["test"], class_names=data.spec.class_names).save(sys.argv[2])
"""
_STOP_AT_FIRST_STEP = "import keras, os; keras.callbacks.CallbackList.on_train_batch_end = lambda *_: os._exit(0)"
_SEARCH = """
import sys, time, jax, keras_mmfusion as mmf
spent, data = [], mmf.data.load("watch")
jax.monitoring.register_event_duration_secs_listener(lambda event, x, **_: spent.append(x * ("/compile/" in event)))
start = time.perf_counter()
mmf.tune("mfn", data, max_trials=int(sys.argv[1]), verbose=0)
print(f"Of a search of {time.perf_counter() - start:.0f} s on JAX, {sum(spent):.0f} s is tracing and compiling.")
"""


def seconds(backend: str, folder: str, code: str, *arguments: object) -> float:
    """A new process, with bytecode and compiled programs kept as after an ordinary install."""
    settings = {"KERAS_BACKEND": backend, "XDG_CACHE_HOME": folder, "PYTHONDONTWRITEBYTECODE": ""}
    command, start = [sys.executable, "-c", f"{_HIDE}\n{code}", *map(str, arguments)], time.perf_counter()
    output = subprocess.run(command, env=os.environ | settings, check=True, capture_output=True, text=True).stdout
    if code == _SEARCH:
        print(output, end="")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--trials", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model, sample, stop = (Path(folder, name) for name in ("model.keras", "sample", "stop.py"))
        stop.write_text(_STOP_AT_FIRST_STEP)
        seconds(arguments.backends[-1], folder, _ONE_SAMPLE, model, sample)
        print("| backend | `import keras` | `predict`, first | again | `train`, first | again |\n" + "|---" * 6 + "|")
        for backend in arguments.backends:
            first, *again = (seconds(backend, folder, _COMMAND, "predict", model, sample) for _ in range(4))
            bare = statistics.median(seconds(backend, folder, "import keras") for _ in range(3))
            train = ["--import", stop, "train", "mult", "watch", "--directory"]
            steps = [seconds(backend, folder, _COMMAND, *train, Path(folder, backend + run)) for run in "12"]
            print(f"| {backend} | {' | '.join(map(duration, [bare, first, statistics.median(again), *steps]))} |")
        if "jax" in arguments.backends:
            seconds("jax", folder, _SEARCH, arguments.trials)


if __name__ == "__main__":
    main()
