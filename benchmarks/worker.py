"""One side of one workload, in a process of its own. It times one repeat for each line that it reads."""

import importlib
import json
import os
import resource
import sys
import time


def hide_other_backends() -> None:
    """As where only one is installed. Keras would import TensorFlow on every backend."""
    if os.environ["KERAS_BACKEND"] != "tensorflow":
        sys.modules.update(dict.fromkeys(["tensorflow"]))


def main() -> None:
    side, function, arguments = sys.argv[1:]
    if side in ("ours", "peer"):
        hide_other_backends()
    replies, sys.stdout = sys.stdout, sys.stderr
    run = getattr(importlib.import_module(f"benchmarks.{side}"), function)(**json.loads(arguments))
    for _ in sys.stdin:
        start = time.perf_counter()
        run()
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(json.dumps([seconds, peak]), file=replies, flush=True)


if __name__ == "__main__":
    main()
