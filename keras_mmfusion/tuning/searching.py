"""One search, from claiming its folder to its last trial."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import keras_tuner

from keras_mmfusion.training.losses import describe_loss
from keras_mmfusion.training.run_folder import as_json, check_claim, write_json
from keras_mmfusion.tuning.experiment import Experiment, sign_of
from keras_mmfusion.tuning.hypermodel import SearchSpace
from keras_mmfusion.tuning.search_result import OUTPUTS, Search
from keras_mmfusion.tuning.tuner import PROJECT, Tuner, make_oracle
from keras_mmfusion.version import __version__
from keras_mmfusion.zoo.code_hash import code_hash
from keras_mmfusion.zoo.encoders.state import summaries


def run_search(
    space: SearchSpace,
    method: str,
    objective: str | None,
    max_trials: int,
    options: Mapping[str, Any],
    folder: Path,
    experiment: Experiment,
    say: Callable[[str], None],
) -> Search:
    metric = experiment.ranking_metric("objective", objective)
    goal = keras_tuner.Objective(f"val_{metric}", "max" if sign_of(metric) > 0 else "min")
    oracle = make_oracle(method, space, goal, max_trials)
    current = _claim(folder, space, oracle.get_space(), options, experiment.identity(), method=method, objective=metric)
    tuner = Tuner(oracle, space, folder, experiment, say)
    if oracle.trials and not tuner.is_worker:
        say(f"Resuming: {len(oracle.end_order)} of {max_trials} trials have ended.")
    if not oracle.finished:
        if current:
            tuner.search()
        elif len(oracle.end_order) < len(oracle.trials) or oracle.populate_space("next")["status"] != "STOPPED":
            raise FileExistsError(
                f"The search in '{folder}' was begun by another version, which may have had other defaults, so new "
                "trials would not compare with its own. Go on with that version, or choose another directory."
            )
    if tuner.is_worker:
        oracle.reload()
    return Search(tuner)


def _claim(
    folder: Path,
    space: SearchSpace,
    declared: Any,
    options: Mapping[str, Any],
    identity: Mapping[str, Any],
    **settings: Any,
) -> bool:
    """Starts a search here, or checks that the one here is the same. Returns whether this version began it."""
    recorded = {key: _recorded(key.rpartition("/")[2], x) for key, x in options.items()}
    settings |= {"models": list(space.entries), "seed": space.seed, **identity["settings"]}
    settings |= {"options": recorded, "space": list(map(repr, declared.space))}
    if code := {name: found for name, cls in space.classes.items() if (found := code_hash(cls))}:
        settings["code"] = code
    path, current = folder / "search.json", True
    with suppress(OSError, ValueError, KeyError, TypeError):  # `check_claim` names a file that is no record
        earlier = json.loads(path.read_text())
        searched, current = earlier["settings"]["space"], earlier.get("version") == __version__
        # The models' own spaces change between versions, so there only the user's part must agree.
        stated = {label for model, keys in space.stated.items() for key in keys for label in (key, f"{model}/{key}")}
        if not current and all(repr(entry) in searched for entry in declared.space if entry.name in stated):
            settings["space"] = searched
    record = as_json({**identity, "settings": settings, "version": __version__})
    if not check_claim(path, record, [folder / name for name in (PROJECT, *OUTPUTS)], "search"):
        write_json(path, record)
    return current


def _recorded(option: str, value: Any) -> Any:
    """The same in every process, which an object's text is not."""
    if value is None or option == "callbacks":
        return None
    return {"encoders": summaries, "loss": describe_loss}.get(option, as_json)(value)
