"""What five folds cost, in single runs: KERAS_BACKEND=jax python -m benchmarks.folds"""

import argparse
import time
from functools import partial

import keras_mmfusion as mmf
from keras_mmfusion.children import call_in_child


def _single(model: str, data: str) -> None:
    dataset = mmf.data.load(data)
    mmf.evaluate(mmf.train(model, dataset, verbose=0), dataset.test)


def _folds(model: str, data: str, workers: int) -> None:
    str(mmf.cross_validate(model, data, folds=5, workers=workers, verbose=0))  # which computes the intervals


def _timed(work: partial) -> tuple[float, float]:
    wall, processor = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - processor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="mfn")
    parser.add_argument("--data", default="watch")
    parser.add_argument("--workers", type=int, default=1, help="their CPU seconds are not counted")
    arguments = parser.parse_args()
    from benchmarks import folds as module  # by the name under which a child finds it

    # Each in a new process, so that neither finds anything compiled. Imports are not counted.
    single = partial(module._single, arguments.model, arguments.data)
    folds = partial(module._folds, arguments.model, arguments.data, arguments.workers)
    one, five = (call_in_child(partial(module._timed, work)) for work in (single, folds))
    for clock, run, all_folds in zip(("seconds", "CPU seconds"), one, five, strict=True):
        print(f"{clock}: one run {run:.1f}, five folds {all_folds:.1f}, which is {all_folds / run:.2f} runs")


if __name__ == "__main__":
    main()
