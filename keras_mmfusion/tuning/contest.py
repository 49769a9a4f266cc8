"""The runs of a comparison: who takes part, with which options and seeds, and in which folders."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.training.run_folder import RunFolder
from keras_mmfusion.tuning.candidates import RefusalError, arguments_of, check_candidate, share_out
from keras_mmfusion.tuning.experiment import Experiment, Result, failure
from keras_mmfusion.zoo.sources import name_for

SINGLE_STREAM = "single_stream"


@dataclass
class Contestant:
    """A row of a comparison. `model` is a name, and `stream` is given if it reads that one alone.

    Attributes:
        runs: For each seed, a dict of `seed`, the metrics of `valid` and `test`, `parameters`, `epochs`, `seconds`.
        error: Why it could not be trained, or None.
        source: What `train` is given.
        folder: The name of its runs' folder.
        results: What each of `runs` sums up.
    """

    label: str
    model: str
    stream: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None
    source: Any = None
    folder: str = ""
    results: list[Result] = field(default_factory=list)


def line_up(models: Any, baselines: bool, datasets: Sequence[Dataset], options: Mapping[str, Any]) -> list[Contestant]:
    """Everything is built before anything is trained, so that a mistaken option does not wait for hours."""
    if not models:
        raise ValueError("Name at least one model of `zoo.list_models()`.")
    data, contestants = datasets[0], _entered(models)
    for number, stream in enumerate(data.spec.streams if baselines else ()):
        # A stream's name may hold anything, so its number keeps the folders apart.
        folder = f"{SINGLE_STREAM}-{number}-{re.sub(r'[^A-Za-z0-9_]', '', stream)[:40]}"
        contestants.append(Contestant(f"{stream} alone", SINGLE_STREAM, stream, source=SINGLE_STREAM, folder=folder))
    labels = [each.label for each in contestants]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise ValueError(f"Two rows are called {twice[0]!r}. Name them in a dict: {{'label': model, ...}}.")
    arguments: dict[str, list[str]] = {}
    for each in contestants:
        arguments.setdefault(each.model, []).extend(arguments_of(each.source, data))
    shares = share_out(arguments, options)
    for each in contestants:
        each.options = shares[each.model] | each.options
        if each.model == SINGLE_STREAM:
            each.stream = each.stream or each.options.get("stream") or next(iter(data.spec.streams))
            each.options = _alone(each.stream, each.options)
        try:
            check_candidate(each.source, datasets, each.options)
        except RefusalError as refusal:
            each.error = str(refusal)
    if all(each.error for each in contestants):
        raise ValueError(f"None of the models can take this data. {contestants[0].error}")
    return contestants


def _entered(models: Any) -> list[Contestant]:
    """In a list, "single_stream" stands for one on each stream, which `line_up` adds."""
    if isinstance(models, Mapping):
        return [_contestant(entry, str(label)) for label, entry in models.items()]
    entries = [each for number, each in enumerate(models) if each != SINGLE_STREAM and each not in models[:number]]
    return list(map(_contestant, entries))


def _contestant(entry: Any, label: str | None = None) -> Contestant:
    parts = entry if isinstance(entry, tuple | list) else (entry, {})
    if len(parts) != 2 or not isinstance(parts[1], Mapping):
        raise ValueError(f"A variant is a model, or a pair of a model and a dict of its options, but got {entry!r}.")
    if taken := sorted({"seed", "directory", "verbose"} & set(parts[1])):
        raise ValueError(f"A variant cannot have its own {taken}.")
    name = name_for(parts[0])
    label = name if label is None else label
    folder = re.sub(r"[^a-z0-9_]+", "-", label.lower()).strip("-")[:40]
    if folder != label:
        folder = f"{folder or 'variant'}-{hashlib.sha256(ascii(label).encode()).hexdigest()[:6]}"
    return Contestant(label, name, options=dict(parts[1]), source=parts[0], folder=folder)


def train_all(
    contestants: list[Contestant],
    seeds: list[int],
    experiment: Experiment,
    metric: str,
    folder: Path | None,
    say: Callable[[str], None],
) -> None:
    """Adds its runs to each contestant, or its error."""
    able = [each for each in contestants if not each.error]
    places = [{seed: folder and folder / each.folder / f"seed-{seed}" for seed in seeds} for each in able]
    if len({RunFolder(run).finished_by_earlier_release() for own in places for run in own.values() if run}) > 1:
        raise FileExistsError(
            f"'{folder}' holds runs of an earlier release, whose defaults were different, so it takes no new "
            "ones. Name only the models and seeds that it has, or choose another directory."
        )
    for each, own in zip(able, places, strict=True):
        _train(each, own, experiment, metric, say)


def _train(
    each: Contestant, places: dict[int, Path | None], experiment: Experiment, metric: str, say: Callable[[str], None]
) -> None:
    def tell(message: str) -> None:
        say(f"{each.label}, seed {list(places)[len(each.runs)]}: {message}")

    try:
        for result in experiment.results(each.source, each.options, places, tell):
            tell(f"validation {metric} {result.valid.get(metric, float('nan')):.4f}")
            each.results.append(result)
            each.runs.append({"seed": result.seed, **result.summary()})
    except Exception as error:
        each.error = f"Seed {list(places)[len(each.runs)]} failed. {failure(error)}"
        tell(each.error)


def seed_list(seeds: Any) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(checks.positive("seeds", seeds)))
    seeds = list(dict.fromkeys(seeds))
    if not seeds or not all(isinstance(seed, Integral) and int(seed) >= 0 for seed in seeds):
        raise ValueError(f"`seeds` must be a count, or whole numbers of at least 0, but is {seeds}.")
    return list(map(int, seeds))


def _alone(stream: str, options: dict[str, Any]) -> dict[str, Any]:
    """A single stream's options. It has no use for the other streams' encoders."""
    encoders = options.get("encoders")
    if isinstance(encoders, Mapping):
        options = {**options, "encoders": {name: encoders[name] for name in encoders if name == stream}}
        if stream not in encoders:
            options.pop("encoder_learning_rate", None)
    return {**options, "stream": stream}
