"""What searches, comparisons and cross-validation share: the held-out samples, and how they are scored."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.folds import make_folds, one_fold, pooled
from keras_mmfusion.data.split import fingerprint
from keras_mmfusion.inference.scoring import Scorer
from keras_mmfusion.metrics import Scores, averaged, higher_is_better
from keras_mmfusion.tasks import task_of
from keras_mmfusion.training.run_folder import as_json, check_claim, write_json
from keras_mmfusion.tuning.estimate import Estimate, defined_scores
from keras_mmfusion.tuning.trials import Job, Run, Runner

SCORING_OPTIONS = ("per_output", "sentiment", "sentiment_target")
# The spread of fewer people than this says too little about others.
FEWEST_UNITS = 5


class Result(NamedTuple):
    """One seed of one model. `valid` has the mean over the folds of the validation splits' metrics."""

    seed: int
    runs: list[Run]
    valid: Scores
    held_out: Estimate

    def summary(self) -> dict[str, Any]:
        test = {"test": self.held_out.mean} if "test" in self.runs[0].outputs else {}
        epochs, seconds = sum(len(run.history) for run in self.runs), round(sum(run.seconds for run in self.runs), 2)
        cost = {"parameters": self.runs[0].parameters, "epochs": epochs, "seconds": seconds}
        return {"valid": self.valid, **test, **cost}


class Experiment:
    """Trains models on the same samples, and scores them on the same others.

    Args:
        folds: As for `mmf.cross_validate`, or None for the dataset's own splits.
        metrics: Names of metrics, and a user's own functions.
        scoring: Those of `SCORING_OPTIONS` that were given.

    Attributes:
        named: The names of `metrics`.
    """

    def __init__(
        self, data: Dataset, runner: Runner, folds: Any, seed: int = 0, metrics: Any = None, **scoring: Any
    ) -> None:
        self.data, self.runner, self.folded = data, runner, folds is not None
        if self.folded:
            self.folds = make_folds(pooled(data.train, data.valid, data.test), folds, seed)
        else:
            data.valid.require_samples().require_labels()
            self.folds = one_fold(data, data.test if len(data.test) else data.valid, FEWEST_UNITS)
        listed = [] if metrics is None else [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
        names = [] if isinstance(listed, Mapping) else [each for each in listed if isinstance(each, str)]
        own = listed if isinstance(listed, Mapping) else [each for each in listed if not isinstance(each, str)]
        samples = self.folds.samples
        self.scorer = Scorer.of(samples, metrics=own, **{"per_output": any("/" in name for name in names), **scoring})
        # Scoring a guess shows now which metrics there are, and whether a user's functions work.
        targets = samples.target_rows()
        guess = np.random.default_rng(0).uniform(0.1, 1, (len(targets), data.spec.num_outputs))
        self._known = list(self.scorer(targets, guess / guess.sum(axis=1, keepdims=True), samples.prior))
        self.named = [checks.one_of("metrics", name, self._known) for name in (*names, *self.scorer.own)]

    def ranking_metric(self, argument: str, metric: str | None) -> str:
        """Losses would not do, since some models add their own."""
        ranking = [name for name in self._known if higher_is_better(name) is not None]
        if metric is None:
            return next((name for name in self.named if name in ranking), task_of(self.data.spec).objective)
        return checks.one_of(argument, str(metric).removeprefix("val_"), ranking)

    def identity(self) -> dict[str, Any]:
        """What a folder's record needs, so that its runs are never mixed with those of other folds."""
        if not self.folded:
            return {"settings": {"backend": keras.backend.backend()}, "data_hash": self.data.fingerprint()}
        sizes = np.bincount(self.folds.held_out_in)
        held_out = self.folds.samples.select(np.argsort(self.folds.held_out_in, kind="stable"))
        settings = {"backend": keras.backend.backend(), "folds": sizes.tolist()}
        return {"settings": settings, "data_hash": fingerprint(self.data.spec, held_out)}

    def claim(self, record: Path, outputs: Sequence[str], kind: str) -> None:
        """Starts a folder, or checks that the one there holds the same samples in the same folds."""
        identity = as_json(self.identity())
        if not check_claim(record, identity, [record.parent / name for name in outputs], kind):
            write_json(record, identity)

    def jobs(self, seed: int, folder: Path | None) -> list[Job]:
        if not self.folded:
            return [Job(self.data, seed, folder)]
        # With one seed in all folds, its luck would look like a steady difference between two models.
        first = seed * len(self.folds.datasets)
        numbered = enumerate(self.folds.datasets)
        return [Job(data, first + n, folder and folder / f"fold-{n + 1}") for n, data in numbered]

    def results(
        self, model: Any, options: Mapping[str, Any], folders: Mapping[int, Path | None], say: Callable[[str], None]
    ) -> Iterator[Result]:
        """A result for each seed of `folders`. `say` is told of every fold."""
        datasets, objective = self.folds.datasets, task_of(self.data.spec).objective
        jobs = [job for seed, folder in folders.items() for job in self.jobs(seed, folder)]
        with closing(self.runner(model, options, jobs)) as finished:
            for seed in folders:
                runs = []
                for number, data in enumerate(datasets, 1):
                    runs.append(next(finished))
                    if self.folded:
                        score = self._scores(data, runs[-1], "test").get(objective, np.nan)
                        say(f"fold {number} of {len(datasets)}: held-out {objective} {score:.4f}")
                each = [self._scores(data, run, "valid") for data, run in zip(datasets, runs, strict=True)]
                outputs = [run.outputs.get("test", run.outputs["valid"]) for run in runs]
                yield Result(seed, runs, averaged(each, self._known), Estimate(self.folds, outputs, self.scorer))

    def _scores(self, data: Dataset, run: Run, name: str) -> Scores:
        return defined_scores(self.scorer, data[name].target_rows(), run.outputs[name], data[name].prior)


def failure(error: Exception) -> str:
    """Words for a run that was too large for the memory, say, or diverged. What is not the run's fault is raised."""
    if isinstance(error, OSError) and not isinstance(error, ChildProcessError):
        raise error  # such as a full disk, or a foreign folder
    return f"{type(error).__name__}: {textwrap.shorten(str(error), 500)}"


def sign_of(metric: str) -> int:
    """1 where more is better, and -1 where less is."""
    return 1 if higher_is_better(metric) else -1
