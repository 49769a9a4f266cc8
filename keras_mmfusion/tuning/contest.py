"""The runs of a comparison: who takes part, with which options and seeds, and in which folders."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import keras

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.training.run_folder import RunFolder, check_claim, write_json
from keras_mmfusion.tuning.candidates import RefusalError, arguments_of, share_out, try_build
from keras_mmfusion.tuning.comparison import Contestant
from keras_mmfusion.tuning.trials import Runner

BASELINE = "single_stream"
TABLE, PLOT = "comparison.txt", "comparison.png"


def line_up(names: Sequence[str], baselines: bool, data: Dataset, options: Mapping[str, Any]) -> list[Contestant]:
    """Everything is built before anything is trained, so that a mistaken option does not wait for hours."""
    contestants = [Contestant(name, name) for name in names if name != BASELINE]
    contestants += [Contestant(f"{stream} alone", BASELINE, stream) for stream in data.spec.streams if baselines]
    shares = share_out({each.model: arguments_of(each.model, data) for each in contestants}, options)
    for each in contestants:
        each.options = shares[each.model] if each.stream is None else _alone(each.stream, shares[each.model])
        try:
            try_build(each.model, data, each.options)
        except RefusalError as refusal:
            each.error = str(refusal)
    if all(each.error for each in contestants):
        raise ValueError(f"None of the models can take this data. {contestants[0].error}")
    return contestants


def claim(folder: Path, data: Dataset) -> Path:
    record = {"settings": {"backend": keras.backend.backend()}, "data_hash": data.fingerprint()}
    if not check_claim(folder / "comparison.json", record, [folder / TABLE, folder / PLOT], "comparison"):
        write_json(folder / "comparison.json", record)
    return folder


def train_all(
    contestants: list[Contestant], seeds: list[int], run: Runner, data: Dataset, metric: str, folder: Path | None
) -> Iterator[str]:
    """Adds each run to its contestant, or its error, and yields what to tell the user."""
    if folder:
        able = (each for each in contestants if not each.error)
        runs = [RunFolder(_place(folder, each, data, seed)) for each in able for seed in seeds]
        if len({run.finished_by_earlier_release() for run in runs}) > 1:
            raise FileExistsError(
                f"'{folder}' holds runs of an earlier release, whose defaults were different, so it takes no new "
                "ones. Name only the models and seeds that it has, or choose another directory."
            )
    for seed in seeds:  # the outer loop, so that the first minutes already tell something of every model
        for each in [each for each in contestants if not each.error]:
            place = folder and _place(folder, each, data, seed)
            result = run(each.model, data, seed=seed, directory=place, **each.options)
            if "error" in result:
                each.error = f"Seed {seed} failed. {result['error']}"
            else:
                each.runs.append({"seed": seed, **result})
            yield f"{each.label}, seed {seed}: " + (each.error or f"validation {metric} {result['valid'][metric]:.4f}")


def seed_list(seeds: Any) -> list[int]:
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


def _place(folder: Path, contestant: Contestant, data: Dataset, seed: int) -> Path:
    if contestant.stream is None:
        return folder / contestant.model / f"seed-{seed}"
    # A stream's name may hold anything, so its number keeps the folders apart.
    number = list(data.spec.streams).index(contestant.stream)
    name = re.sub(r"[^A-Za-z0-9_]", "", contestant.stream)[:40]
    return folder / f"{contestant.model}-{number}-{name}" / f"seed-{seed}"
