"""The memory of a process over 30 tiny trials: KERAS_BACKEND=jax python -m benchmarks.search_memory"""

import argparse

import numpy as np
import psutil

import keras_mmfusion as mmf
from keras_mmfusion.tuning.tuner import Tuner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="mfn")
    parser.add_argument("--trials", type=int, default=30)
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    streams = {name: random.normal(size=(32, 4, 3)) for name in ("a", "b")}
    data = mmf.data.from_arrays(streams, np.arange(32) % 2, split=["train"] * 16 + ["valid"] * 16)
    end_trial = Tuner.on_trial_end

    def end_and_measure(tuner: Tuner, trial: object) -> None:
        end_trial(tuner, trial)
        print(
            f"after {len(tuner.oracle.trials)} trials: {psutil.Process().memory_info().rss / 2**20:.0f} MiB", flush=True
        )

    Tuner.on_trial_end = end_and_measure
    mmf.tune(arguments.model, data, max_trials=arguments.trials, epochs=1, verbose=0)


if __name__ == "__main__":
    main()
