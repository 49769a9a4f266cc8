"""Trains several models and the single-stream baselines over several seeds."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from keras_mmfusion import extras
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.loading import as_dataset
from keras_mmfusion.files import write_text
from keras_mmfusion.training.devices import choose_devices
from keras_mmfusion.tuning import contest
from keras_mmfusion.tuning.candidates import model_names, try_build
from keras_mmfusion.tuning.comparison import Comparison
from keras_mmfusion.tuning.trials import choose_metric, choose_runner
from keras_mmfusion.zoo.registry import list_models


def compare(
    data: Dataset | str | os.PathLike[str],
    models: str | Sequence[str] | None = None,
    *,
    seeds: int | Iterable[int] = 3,
    baselines: bool = True,
    metric: str | None = None,
    directory: str | os.PathLike[str] | None = None,
    devices: int = 1,
    verbose: int = 1,
    **options: Any,
) -> Comparison:
    """Answers which model suits the data, and whether fusion beats the best single stream.

    Args:
        data: A dataset, or what `data.load` takes. Validation ranks the models; the test split is only reported.
        models: Names from `zoo.list_models()`. The default is all. One that cannot take the data is listed as such.
        seeds: How many seeds, counted from 0; or the seeds themselves.
        baselines: Whether to train a model on each stream alone as well.
        metric: A metric of `evaluate`. The default is accuracy; for multilabel f1_macro; for regression mae.
        directory: Where to keep every run, `comparison.txt` and `comparison.png`. The same call resumes, and one
            with further models or seeds trains only those. Other data or settings are refused.
        devices: As for `train`.
        verbose: 0 is silent, and 1 prints each run's score.
        **options: Options of `train`. Each goes to the models that have it; "mult/depth" to that model alone.
    """
    if directory is not None:
        extras.require("A comparison's plot", "plots", "matplotlib")
    names = model_names(list_models() if models is None else models)
    seeds = contest.seed_list(seeds)
    run = partial(choose_runner(), devices=devices)
    first_process = choose_devices(devices).rank == 0
    data = as_dataset(data)
    data.valid.require_samples()
    baselines = baselines or (models is not None and contest.BASELINE in names)
    contestants = contest.line_up(names, baselines, data, options)
    first = next(each for each in contestants if not each.error)
    metric = choose_metric("metric", metric, data, lambda: try_build(first.model, data, first.options))
    folder = None if directory is None else contest.claim(Path(directory), data)
    for line in contest.train_all(contestants, seeds, run, data, metric, folder):
        if verbose and first_process:
            print(line, flush=True)
    comparison = Comparison(contestants, metric)
    if folder and first_process:
        write_text(folder / contest.TABLE, str(comparison))
        comparison.plot(folder / contest.PLOT)
    return comparison
