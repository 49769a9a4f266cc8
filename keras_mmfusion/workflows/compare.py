"""Trains several models, variants and single-stream baselines, over seeds or folds."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from keras_mmfusion import checks, extras
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.loading import as_dataset
from keras_mmfusion.training.run import announcer
from keras_mmfusion.tuning import contest
from keras_mmfusion.tuning.comparison import OUTPUTS, Comparison
from keras_mmfusion.tuning.experiment import SCORING_OPTIONS, Experiment
from keras_mmfusion.tuning.trials import Runner
from keras_mmfusion.zoo.registry import list_models


def compare(
    data: Dataset | str | os.PathLike[str],
    models: Any = None,
    *,
    folds: int | str | None = None,
    seeds: int | Iterable[int] | None = None,
    baselines: bool | None = None,
    baseline: str | None = None,
    metric: str | None = None,
    metrics: Any = None,
    directory: str | os.PathLike[str] | None = None,
    workers: int = 1,
    devices: int = 1,
    verbose: int = 1,
    **options: Any,
) -> Comparison:
    """Answers which model suits the data, which of its parts matter, and whether fusion beats one stream.

    Args:
        data: A dataset, or what `data.load` takes. Validation ranks the models, and the test split judges them.
        models: A list of what `train` takes; by default all of `zoo.list_models()`. Or a dict from each row's label
            to a model, or to a pair of a model and its options. One that cannot take the data is listed as such.
        folds: As for `cross_validate`. Every model then gets the same folds, in place of the dataset's splits.
        seeds: How many seeds, counted from 0; or the seeds themselves. The default is 3, or with folds 1.
        baselines: Whether to train a model on each stream alone as well. By default, unless `models` is a dict.
        baseline: The label of the row that the others are tested against. The default is the first, unless single
            streams were added.
        metric: The metric of `evaluate` that ranks the rows. The default is the first of `metrics`, or else
            accuracy; for multilabel f1_macro; for regression mae.
        metrics: The table's columns: names of `evaluate`'s metrics, and your own functions as it takes them.
        directory: Where to keep every run, the plots, and the table as text, CSV, Markdown and LaTeX. The same call
            resumes, and one with further models or seeds trains only those. Other data or settings are refused.
        workers: How many of a model's runs train at once, as for `cross_validate`.
        devices: As for `train`.
        verbose: 0 is silent, and 1 prints each run's score.
        **options: Options of `train`. Each goes to the models that have it; "mult/depth" to that model alone.
            `sentiment` and `sentiment_target` are as for `evaluate`.
    """
    if directory is not None:
        extras.require("A comparison's plot", "plots", "matplotlib")
    seeds = contest.seed_list((3 if folds is None else 1) if seeds is None else seeds)
    named = isinstance(models, Mapping)
    baselines = not named if baselines is None else baselines
    if models is None:
        models = list_models()
    elif not named:
        models = [models] if isinstance(models, str) or callable(models) else list(models)
        baselines = baselines or contest.SINGLE_STREAM in models
    runner, scoring = Runner(devices, workers), {key: options.pop(key) for key in SCORING_OPTIONS if key in options}
    experiment = Experiment(as_dataset(data), runner, folds, metrics=metrics, **scoring)
    metric = experiment.ranking_metric("metric", metric)
    contestants = contest.line_up(models, baselines, experiment.folds.datasets, options)
    able = [each.label for each in contestants if not each.error]
    if baseline is not None or not baselines:
        baseline = checks.one_of("baseline", able[0] if baseline is None else baseline, able)
    folder = None if directory is None else Path(directory)
    if folder:
        experiment.claim(folder / "comparison.json", OUTPUTS, "comparison")
    contest.train_all(contestants, seeds, experiment, metric, folder, announcer(bool(verbose) and not runner.rank))
    comparison = Comparison(contestants, metric, experiment.named, baseline)
    if folder and not runner.rank:
        comparison.write(folder)
    return comparison
