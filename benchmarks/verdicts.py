"""How often `compare` finds a difference between two simulated classifiers: python -m benchmarks.verdicts

Whether a model gets a sample right depends on the sample, and on how well the model suits that sample and its
person, and on the luck of the run. Over all people, the two are equally good, unless --gain is given.
"""

import argparse

import numpy as np

import keras_mmfusion as mmf
from keras_mmfusion.data.folds import Folds, make_folds, one_fold
from keras_mmfusion.inference.scoring import Scorer
from keras_mmfusion.tuning.comparison import Comparison
from keras_mmfusion.tuning.contest import Contestant
from keras_mmfusion.tuning.estimate import Estimate
from keras_mmfusion.tuning.experiment import FEWEST_UNITS, Result

PEOPLE, EACH = 10, 30


def _contestant(stream: str | None, folds: Folds, ease: np.ndarray, seeds: int, luck: float, random) -> Contestant:
    samples, each = folds.samples, Contestant(stream or "fused", "simulated", stream)
    ease = ease + random.normal(0, 0.5, len(samples)) + random.normal(0, 0.3, PEOPLE)[samples.groups]
    for seed in range(seeds):
        of_run = random.normal(0, luck, len(folds.datasets))[folds.held_out_in]
        right = ease + of_run + random.normal(0, 0.5, len(samples)) > 0
        outputs = np.eye(2)[np.where(right, samples.labels, 1 - samples.labels)]
        parts = [outputs[folds.held_out_in == fold] for fold in range(len(folds.datasets))]
        found = Estimate(folds, parts, Scorer(samples.spec))
        each.results.append(Result(seed, [], found.mean, found))
        each.runs.append({"valid": found.mean, "test": found.mean, "parameters": 0, "seconds": 0})
    return each


def share_of_verdicts(count: int | str | None, luck: float, trials: int, gain: float = 0.0) -> float:
    rows, random = np.arange(PEOPLE * EACH), np.random.default_rng(0)
    data = mmf.data.from_arrays(
        {"a": rows[:, None, None] / 1}, rows % 2, groups=rows // EACH, split=["train"] * len(rows)
    )
    folds = make_folds(data.train, count, 0) if count else one_fold(data, data.train, FEWEST_UNITS)
    found, seeds = 0, 1 if count else 3
    for _ in range(trials):
        ease = 1 + random.normal(size=len(rows)) + random.normal(0, 0.5, PEOPLE)[rows // EACH]
        pair = [_contestant(x, folds, ease + own, seeds, luck, random) for x, own in ((None, gain), ("a", 0))]
        found += "no clear difference" not in Comparison(pair, "accuracy").verdict
    return found / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--gain", type=float, default=0.0, help="1 is about 16 points of accuracy")
    arguments = parser.parse_args()
    for name, count in (("3 seeds", None), ("5 folds", 5), ("a fold for each of 10 people", "group")):
        steady, noisy = (share_of_verdicts(count, luck, arguments.trials, arguments.gain) for luck in (0.05, 0.4))
        print(f"{name}: {steady:.1%} with steady training, {noisy:.1%} with noisy training", flush=True)


if __name__ == "__main__":
    main()
