"""Scores a model on every sample, by holding out each part of the data in turn."""

import os
from pathlib import Path
from typing import Any

from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.loading import as_dataset
from keras_mmfusion.training.run import announcer
from keras_mmfusion.tuning.candidates import check_candidate
from keras_mmfusion.tuning.cross_validation import OUTPUTS, CrossValidation
from keras_mmfusion.tuning.experiment import SCORING_OPTIONS, Experiment
from keras_mmfusion.tuning.trials import Runner


def cross_validate(
    model: Any,
    data: Dataset | str | os.PathLike[str],
    *,
    folds: int | str = 5,
    metrics: Any = None,
    seed: int = 0,
    directory: str | os.PathLike[str] | None = None,
    workers: int = 1,
    devices: int = 1,
    verbose: int = 1,
    **options: Any,
) -> CrossValidation:
    """Trains a model for each fold, and scores it on that fold's samples, which it has never seen.

    Args:
        model: What `train` takes: a name, "auto", a Keras model or a function that builds one.
        data: A dataset, or what `data.load` takes. Its three splits are pooled.
        folds: How many; or "group", to leave out one group at a time. A group or a recording stays in one fold,
            and the classes are spread evenly. A seventh of the other folds validates.
        metrics: Your own functions, as for `evaluate`, whose metrics are always there.
        seed: Seeds the folds and the training.
        directory: Where to keep each fold's run, `scores.txt`, and the result's tables as CSV. The same call
            resumes. Other data or settings are refused.
        workers: How many folds train at once, in processes that divide the cores and GPUs between them.
        devices: The number of devices that each fold trains on, as for `train`.
        verbose: 0 is silent, and 1 prints each fold's score.
        **options: Options of `train`; and `per_output`, `sentiment` and `sentiment_target` of `evaluate`.
    """
    if folds is None:
        raise ValueError("`folds` must be a number or 'group'. For the dataset's own splits, use `train`.")
    runner, scoring = Runner(devices, workers), {key: options.pop(key) for key in SCORING_OPTIONS if key in options}
    experiment = Experiment(as_dataset(data), runner, folds, seed, metrics, **scoring)
    check_candidate(model, experiment.folds.datasets, options)
    folder = None if directory is None else Path(directory)
    if folder:
        experiment.claim(folder / "cross_validation.json", OUTPUTS, "cross-validation")
    (result,) = experiment.results(model, options, {seed: folder}, announcer(bool(verbose) and not runner.rank))
    found = CrossValidation(result)
    if folder and not runner.rank:
        found.write(folder)
    return found
