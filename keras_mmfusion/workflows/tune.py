"""Searches for a model's best settings on the validation split."""

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.loading import as_dataset
from keras_mmfusion.training.devices import choose_devices
from keras_mmfusion.training.recipe import DEFAULTS_VERSION
from keras_mmfusion.training.run_folder import as_json, check_claim, write_json
from keras_mmfusion.tuning.search_space import require_tune_extra, search_space
from keras_mmfusion.tuning.trials import choose_metric, choose_runner, sign_of
from keras_mmfusion.zoo.encoders.state import summaries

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
    seed: int = 0,
    directory: str | os.PathLike[str] | None = None,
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
        seed: Seeds the search, and every trial.
        directory: Where to keep the trials and, at the end, `model.keras`, `trials.txt` and `trials.png`. The
            same call resumes an interrupted search. Other data or settings are refused.
        devices: The number of devices that each trial trains on, as for `train`.
        verbose: 0 is silent, and 1 prints each trial's settings and score.
        **options: Options of `train` that are the same in every trial, such as `epochs` or `width`.
    """
    checks.positive("max_trials", max_trials)
    bayesian = checks.one_of("method", method, METHODS) == "bayesian"
    require_tune_extra("Tuning", "keras_tuner", "matplotlib", *(("scipy", "sklearn") if bayesian else ()))
    import keras_tuner

    from keras_mmfusion.tuning.search_result import OUTPUTS, Search
    from keras_mmfusion.tuning.tuner import PROJECT, Tuner, make_oracle

    if directory is None and "KERASTUNER_ORACLE_IP" in os.environ:
        raise ValueError("A search with a chief and workers needs a `directory` that they all share.")
    if any(map(_is_encoders, space or ())):
        raise ValueError("`encoders` cannot be searched. Give them as an option, and run a search for each choice.")
    run = partial(choose_runner(), devices=devices)
    choose_devices(devices)  # now, so that a mistake does not fail every trial
    hypermodel = search_space(name, as_dataset(data), space=space, seed=seed, **options)
    data = hypermodel.data
    data.valid.require_samples()
    metric = choose_metric("objective", objective, data, lambda: hypermodel.build(keras_tuner.HyperParameters()))
    goal = keras_tuner.Objective(f"val_{metric}", "max" if sign_of(metric) > 0 else "min")
    oracle = make_oracle(method, hypermodel, goal, max_trials)

    folder = Path(tempfile.mkdtemp(prefix="mmfusion-") if directory is None else directory)
    if directory is None:
        weakref.finalize(hypermodel, shutil.rmtree, folder, ignore_errors=True)
    declared = keras_tuner.HyperParameters()
    hypermodel.declare_hyperparameters(declared)
    recorded = {key: summaries(value) if _is_encoders(key) and value else value for key, value in options.items()}
    settings = {"models": list(hypermodel.entries), "method": method, "objective": metric, "seed": seed}
    settings |= {"backend": keras.backend.backend(), "options": recorded, "space": list(map(repr, declared.space))}
    record = as_json({"settings": settings, "data_hash": data.fingerprint(), "defaults": DEFAULTS_VERSION})
    if not check_claim(claim := folder / "search.json", record, [folder / x for x in (PROJECT, *OUTPUTS)], "search"):
        write_json(claim, record)

    def say(message: str) -> None:
        if verbose:
            print(message, flush=True)

    tuner = Tuner(oracle, hypermodel, folder, run, say)
    if not oracle.finished and json.loads(claim.read_text()).get("defaults") != DEFAULTS_VERSION:
        raise FileExistsError(
            f"The search in '{folder}' was begun by a version with other defaults, so new trials would not compare "
            "with its own. Go on with that version, or choose another directory."
        )
    if oracle.trials and not tuner.is_worker:
        say(f"Resuming: {len(oracle.end_order)} of {max_trials} trials have ended.")
    if not oracle.finished:
        tuner.search()
    if tuner.is_worker:  # the summing up is the chief's
        oracle.reload()
        return Search(tuner)
    search = Search(tuner)
    if directory is not None:
        search.write()
    best = search.require_best()
    say(f"The best is trial {best['trial']}, with a validation {metric} of {best['score']:.4f}.")
    return search


def _is_encoders(key: str) -> bool:
    return key.rpartition("/")[2] == "encoders"
