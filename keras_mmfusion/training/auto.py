"""Trains a few unlike models within a time budget, and blends them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data import Dataset, Split
from keras_mmfusion.data.folds import fold_rows
from keras_mmfusion.inference.outputs import model_outputs
from keras_mmfusion.inference.scoring import output_rows
from keras_mmfusion.layers.inner.stem import raw_streams
from keras_mmfusion.training.blending import weigh_members
from keras_mmfusion.training.objective import check_objective
from keras_mmfusion.training.recipe import RECIPE_OPTIONS
from keras_mmfusion.training.run import announcer, train_model
from keras_mmfusion.training.run_folder import RunFolder, run_record
from keras_mmfusion.training.sample_weights import weighted
from keras_mmfusion.training.settings import stated_settings
from keras_mmfusion.training.solving import solve
from keras_mmfusion.zoo.blend import Blend
from keras_mmfusion.zoo.building import build
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.presets import AUTO
from keras_mmfusion.zoo.summary_trees import SummaryTrees

# A callback would see several runs, and no tree or ridge regression could minimise a given loss.
_OPTIONS = (*RECIPE_OPTIONS, "class_weight", "sample_weight", "objective", "weight_decay")
_SECONDS = 120
_SECONDS_A_SAMPLE = 0.03
# A smaller validation split cannot weigh the members, so folds of the training split do.
_ENOUGH_TO_VALIDATE = 100
_FOLDS = 4
# The most samples that each member with fixed features is fitted to, so that it leaves time for the networks.
_MOST_SAMPLES = {"trees": 20_000, "minirocket": 6_000}
# The numbers in the trees' leaves, which set their size.
_LEAF_NUMBERS = 2**13
_NETWORKS = "networks"


class _StopAt(keras.callbacks.Callback):
    def __init__(self, deadline: float) -> None:
        super().__init__()
        self.deadline = deadline

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if time.monotonic() > self.deadline:
            self.model.stop_training = True


@dataclass
class _Trainer:
    """Trains members until `deadline`, by `time.monotonic`."""

    seed: int
    deadline: float
    folder: Path | None
    options: dict[str, Any]
    every_member: dict[str, Any]
    say: Callable[[str], None]
    seconds: dict[str, float] = field(default_factory=dict)

    def has_time_for(self, *names: str) -> bool:
        """Going by how long they took before, or else the slowest member so far."""
        slowest = max(self.seconds.values(), default=0)
        return time.monotonic() + sum(self.seconds.get(name, slowest) for name in names) < self.deadline

    def train(self, name: str, data: Dataset, fold: int | None = None) -> FusionModel:
        label, started = name if fold is None else f"{name}-fold-{fold + 1}", time.monotonic()
        if len(data.train) > (most := _MOST_SAMPLES.get(name, len(data.train))):
            rows = np.random.default_rng(self.seed).permutation(len(data.train))[:most]
            data = replace(data, train=data.train.select(np.sort(rows)))
        model = self._trees(data) if name == "trees" else self._registered(name, data, label, fold or 0)
        elapsed = time.monotonic() - started
        # A member that a resumed run only loads counts for what it took, so that the run makes the same choices.
        self.seconds[name] = max(elapsed, sum(x["seconds"] for x in (model.training_record or {}).get("history", ())))
        self.deadline -= self.seconds[name] - elapsed
        self.say(f"Trained {label} in {self.seconds[name]:.0f} s.")
        return model

    def _trees(self, data: Dataset) -> FusionModel:
        keras.utils.set_random_seed(self.seed)
        leaves = max(min(len(data.train), 512, max(_LEAF_NUMBERS // data.spec.num_outputs, 64)), 2)
        solve(
            model := build(SummaryTrees, data, leaves=leaves, **self.every_member),
            data.train,
            data.valid.select(np.arange(0)),
        )
        return model

    def _registered(self, name: str, data: Dataset, label: str, fold: int) -> FusionModel:
        settings: dict[str, Any] = {
            "seed": self.seed + fold,
            "directory": self.folder and self.folder / label,
            "verbose": 0,
            "calibrate": False,  # the blend is calibrated as a whole
        }
        options = {} if name == "minirocket" else self.options
        return train_model(name, data, callbacks=[_StopAt(self.deadline)], **settings, **options, **self.every_member)


def train_auto(
    data: Dataset,
    *,
    seed: int = 0,
    directory: Any = None,
    devices: int = 1,
    verbose: int | None = None,
    seconds: float | None = None,
    callbacks: Any = None,
    **options: Any,
) -> FusionModel:
    """See `mmf.train`."""
    started, options = time.monotonic(), {key: value for key, value in options.items() if value is not None}
    given = {*options, *(["devices"] if devices != 1 else []), *(["callbacks"] if callbacks else [])}
    if unknown := sorted(given - set(_OPTIONS)):
        raise ValueError(
            f"'auto' has no option {unknown}, since it trains several unlike models. Its options are "
            f"{sorted(['seconds', 'weights', *_OPTIONS])}. For the others, name one model."
        )
    data.train.require_samples().require_labels()
    if "objective" in options:
        check_objective(options["objective"], data.valid if len(data.valid) else data.train)
    checks.non_negative("weight_decay", options.get("weight_decay", 0))
    stated = [*options, *(() if seconds is None else ["seconds"])]
    usual = max(_SECONDS, _SECONDS_A_SAMPLE * len(data.train))
    seconds = usual if seconds is None else checks.non_negative("seconds", seconds)
    original, data = data, weighted(data, options)
    record = run_record(AUTO, seed, {"seconds": seconds, **options, **stated_settings(options, data.train)}, original)
    say, folder = announcer(verbose != 0), None if directory is None else RunFolder(Path(directory))
    if folder and (finished := folder.claim(record, stated)):
        say(finished)
        return keras.saving.load_model(folder.model)

    say(f"Training a blend for up to {seconds:.0f} s with {keras.backend.backend()} on {data}.")
    # A tenth is kept for weighing the members and saving.
    deadline, every_member = started + 0.9 * seconds, {"rare_classes": 0.0} if "class_weight" in options else {}
    options = {key: value for key, value in options.items() if key not in ("class_weight", "sample_weight")}
    trainer = _Trainer(seed, deadline, directory and Path(directory, "members"), options, every_member, say)
    by_folds = len(data.valid) < _ENOUGH_TO_VALIDATE and len(data.train) >= 2 * _FOLDS
    members, outputs, targets = (_by_folds if by_folds else _by_validation)(trainer, data)
    weighed, kinds = weigh_members(data.spec, outputs, targets), [kind for kind, _, _ in members]
    parts = np.array([np.divide(weighed[kind], kinds.count(kind)) for kind in kinds])
    made_of = [
        {"model": name, "share": round(x, 4)} for (_, name, _), x in zip(members, parts[:, 0].tolist(), strict=True)
    ]
    model = build(Blend, data, members=[member for _, _, member in members], made_of=made_of)
    model.set_factors(parts[:, 1].tolist())
    model.remember(data.valid)
    say(f"The blend, weighed on {'folds' if by_folds else 'the validation split'}, is {model.describe()}.")
    history = [{"seconds": round(seconds * 0.9 - (trainer.deadline - time.monotonic()), 2)}]
    model.training_record = record = record | {"made_of": made_of, "best_epoch": 1, "history": history}
    if folder:
        folder.finish(model, record)
    return model


# Each member's kind, name and model; each kind's outputs on held-out samples; and those samples' targets.
_Trained = tuple[list[tuple[str, str, FusionModel]], dict[str, np.ndarray], np.ndarray]


def _fixed_members(data: Dataset) -> list[str]:
    if data.spec.per_step:
        return []
    return ["trees", *(["minirocket"] if raw_streams(data.spec) else [])]


def _networks(data: Dataset) -> list[str]:
    return ["gramformer", "mfn"] if len(data.spec.streams) > 1 else ["single_stream"]


def _outputs(model: FusionModel, split: Split) -> np.ndarray:
    """A row for each of `split.target_rows()`."""
    return output_rows(split, model_outputs(model, split, 32))


def _by_validation(trainer: _Trainer, data: Dataset) -> _Trained:
    data.valid.require_samples()
    members: list[tuple[str, str, FusionModel]] = []
    outputs = {}
    for name in [*_fixed_members(data), *_networks(data)]:
        if members and not trainer.has_time_for(name):
            trainer.say(f"There is no time for {name}. A larger `seconds` would add it.")
            continue
        members.append((name, name, trainer.train(name, data)))
        outputs[name] = _outputs(members[-1][2], data.valid)
    return members, outputs, data.valid.target_rows()


def _by_folds(trainer: _Trainer, data: Dataset) -> _Trained:
    """Each fold's network becomes a member. Those with fixed features are quick, and so also train on every sample."""
    fixed = _fixed_members(data)
    whole = replace(data, valid=data.valid if len(data.valid) else data.train.select(np.arange(1), "valid"))
    members = [(name, name, trainer.train(name, whole)) for name in fixed]
    outputs: dict[str, list[np.ndarray]] = defaultdict(list)
    targets = []
    for fold, (network, part) in enumerate(zip(cycle(_networks(data)), _folds(data, trainer.seed))):
        if fold and not trainer.has_time_for(*fixed, network):
            trainer.say(f"There is time for only {fold} of the {_FOLDS} folds. A larger `seconds` would add the rest.")
            break
        for name in fixed:
            outputs[name].append(_outputs(trainer.train(name, part, fold), part.valid))
        members.append((_NETWORKS, network, trainer.train(network, part, fold)))
        outputs[_NETWORKS].append(_outputs(members[-1][2], part.valid))
        targets.append(part.valid.target_rows())
    if len(data.valid):
        for kind in outputs:
            outputs[kind].append(np.mean([_outputs(x, data.valid) for own, _, x in members if own == kind], axis=0))
        targets.append(data.valid.target_rows())
    return members, {kind: np.concatenate(rows) for kind, rows in outputs.items()}, np.concatenate(targets)


def _folds(data: Dataset, seed: int) -> Iterator[Dataset]:
    for rest, rows in fold_rows(data.train, _FOLDS, seed):
        yield replace(data, train=data.train.select(rest), valid=data.train.select(rows, "valid"))
