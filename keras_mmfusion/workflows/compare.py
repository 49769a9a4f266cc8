"""Trains several models and the single-stream baselines over several seeds."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import keras

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.loading import as_dataset
from keras_mmfusion.training.devices import choose_devices
from keras_mmfusion.training.run_folder import check_claim, write_json
from keras_mmfusion.tuning.candidates import RefusalError, model_names, share_out, try_build
from keras_mmfusion.tuning.comparison import Comparison, Contestant
from keras_mmfusion.tuning.reports import write_text
from keras_mmfusion.tuning.search_space import require_tune_extra
from keras_mmfusion.tuning.trials import Runner, choose_metric, choose_runner, reason_for
from keras_mmfusion.zoo.registry import list_models

BASELINE = "single_stream"
_OUTPUTS = _TABLE, _PLOT = "comparison.txt", "comparison.png"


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
        require_tune_extra("A comparison's plot", "matplotlib")
    names = model_names(list_models() if models is None else models)
    seeds = _seeds(seeds)
    run = choose_runner()
    first_process = choose_devices(devices).rank == 0
    data = as_dataset(data)
    data.valid.require_samples()
    contestants = [Contestant(name, name) for name in names if name != BASELINE]
    if baselines or (models is not None and BASELINE in names):
        contestants += [Contestant(f"{stream} alone", BASELINE, stream) for stream in data.spec.streams]

    # Everything is built before anything is trained, so that a mistaken option does not wait for hours.
    shares = share_out(list(dict.fromkeys(each.model for each in contestants)), options)
    for each in contestants:
        each.options = shares[each.model] if each.stream is None else _alone(each.stream, shares[each.model])
        try:
            try_build(each.model, data, each.options)
        except RefusalError as refusal:
            each.error = str(refusal)
    able = [each for each in contestants if not each.error]
    if not able:
        raise ValueError(f"None of the models can take this data. {contestants[0].error}")
    metric = choose_metric("metric", metric, data, lambda: try_build(able[0].model, data, able[0].options))

    folder = None if directory is None else Path(directory)
    if folder:
        record = {"settings": {"backend": keras.backend.backend()}, "data_hash": data.fingerprint()}
        if not check_claim(folder / "comparison.json", record, [folder / name for name in _OUTPUTS], "comparison"):
            write_json(folder / "comparison.json", record)

    for seed in seeds:  # the outer loop, so that the first minutes already tell something of every model
        for each in able:
            place = folder and folder / _folder_name(each, data) / f"seed-{seed}"
            outcome = each.error or _add_run(each, run, data, metric, seed=seed, directory=place, devices=devices)
            if verbose and first_process:
                print(f"{each.label}, seed {seed}: {outcome}", flush=True)
    comparison = Comparison(contestants, metric)
    if folder and first_process:
        write_text(folder / _TABLE, str(comparison))
        comparison.plot(folder / _PLOT)
    return comparison


def _seeds(seeds: Any) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(checks.positive("seeds", seeds)))
    seeds = list(dict.fromkeys(seeds))
    if not seeds or not all(isinstance(seed, Integral) and int(seed) >= 0 for seed in seeds):
        raise ValueError(f"`seeds` must be a count, or whole numbers of at least 0, but is {seeds}.")
    return list(map(int, seeds))


def _alone(stream: str, options: dict[str, Any]) -> dict[str, Any]:
    """A baseline's options. It has no use for the other streams' encoders."""
    encoders = options.get("encoders")
    if isinstance(encoders, Mapping):
        options = {**options, "encoders": {name: encoders[name] for name in encoders if name == stream}}
        if stream not in encoders:
            options.pop("encoder_learning_rate", None)
    return {**options, "stream": stream}


def _folder_name(contestant: Contestant, data: Dataset) -> str:
    if contestant.stream is None:
        return contestant.model
    # A stream's name may hold anything, so its number keeps the folders apart.
    number = list(data.spec.streams).index(contestant.stream)
    return f"{contestant.model}-{number}-{re.sub(r'[^A-Za-z0-9_]', '', contestant.stream)[:40]}"


def _add_run(contestant: Contestant, run: Runner, data: Dataset, metric: str, **settings: Any) -> str:
    """Adds one run to the contestant, or its error. Returns what to tell the user."""
    try:
        result = run(contestant.model, data, **settings, **contestant.options)
    except Exception as error:  # too large for the memory, say, or diverged
        contestant.error = f"Seed {settings['seed']} failed. {reason_for(error)}"
        return contestant.error
    contestant.runs.append({"seed": settings["seed"], **result})
    return f"validation {metric} {result['valid'][metric]:.4f}"
