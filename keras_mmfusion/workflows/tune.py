"""Searches for a model's best settings on the validation split, or over folds."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_mmfusion import checks, extras
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.loading import as_dataset
from keras_mmfusion.training.run import announcer
from keras_mmfusion.tuning.experiment import Experiment
from keras_mmfusion.tuning.search_space import search_space
from keras_mmfusion.tuning.trials import Runner

if TYPE_CHECKING:
    from keras_mmfusion.tuning.search_result import Search

METHODS = ("random", "bayesian", "hyperband")


def tune(
    name: str | Sequence[str],
    data: Dataset | str | os.PathLike[str],
    *,
    max_trials: int = 20,
    method: str = "random",
    objective: str | None = None,
    space: Mapping[str, Sequence[Any]] | None = None,
    folds: int | str | None = None,
    seed: int = 0,
    directory: str | os.PathLike[str] | None = None,
    workers: int = 1,
    devices: int = 1,
    verbose: int = 1,
    **options: Any,
) -> "Search":
    """Trains the default settings and then others, and returns the best with a table of all.

    Args:
        name: One of `zoo.list_models()`, or a list of them to search across. Each one's defaults come first.
        data: A dataset, or what `data.load` takes. Its test split is not used.
        max_trials: The number of trials, the defaults included. Raise it to extend a finished search.
        method: "random", "bayesian" or "hyperband".
        objective: A metric of `evaluate`. The default is accuracy; for multilabel f1_macro; for regression mae.
        space: The values to try for any option of `train`, the default first. They replace the model's own.
        folds: Scores each trial as `cross_validate` does, on the training and validation splits together. With
            few people to validate on, the best trial is otherwise often the luckiest.
        seed: Seeds the search, and every trial.
        directory: Where to keep the trials and, at the end, `model.keras`, `trials.txt` and `trials.png`. The
            same call resumes an interrupted search. Other data or settings are refused.
        workers: How many of a trial's folds train at once, as for `cross_validate`.
        devices: The number of devices that each trial trains on, as for `train`.
        verbose: 0 is silent, and 1 prints each trial's settings and score.
        **options: Options of `train` that are the same in every trial, such as `epochs` or `width`.
    """
    checks.positive("max_trials", max_trials)
    bayesian = checks.one_of("method", method, METHODS) == "bayesian"
    extras.require("Tuning", "tune", "keras_tuner", "matplotlib", *(["sklearn"] if bayesian else []))
    from keras_mmfusion.tuning.searching import run_search

    if directory is None and "KERASTUNER_ORACLE_IP" in os.environ:
        raise ValueError("A search with a chief and workers needs a `directory` that they all share.")
    if any(key.rpartition("/")[2] == "encoders" for key in space or ()):
        raise ValueError("`encoders` cannot be searched. Give them as an option, and run a search for each choice.")
    runner, say = Runner(devices, workers), announcer(bool(verbose))
    hypermodel = search_space(name, as_dataset(data), space=space, seed=seed, **options)
    experiment = Experiment(hypermodel.data, runner, folds, seed)
    folder = Path(tempfile.mkdtemp(prefix="mmfusion-") if directory is None else directory)
    if directory is None:
        weakref.finalize(hypermodel, shutil.rmtree, folder, ignore_errors=True)
    search = run_search(hypermodel, method, objective, max_trials, options, folder, experiment, say)
    if not search.tuner.is_worker:  # the summing up is the chief's
        if directory is not None:
            search.write()
        best = search.require_best()
        say(f"The best is trial {best['trial']}, with a validation {search.objective} of {best['score']:.4f}.")
    return search
