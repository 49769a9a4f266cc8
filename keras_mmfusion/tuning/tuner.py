"""KerasTuner's searches, changed to start with the defaults, to outlive a kill, and to train with `train`."""

import json
import time
import warnings
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path
from typing import Any

import keras
import keras_tuner
import numpy as np
from keras_tuner import oracles
from keras_tuner.engine.trial import Trial

from keras_mmfusion.files import write_text
from keras_mmfusion.training.recipe import recipe_for
from keras_mmfusion.training.run_folder import write_json
from keras_mmfusion.tuning.experiment import Experiment, failure
from keras_mmfusion.tuning.hypermodel import SearchSpace
from keras_mmfusion.tuning.trials import Job
from keras_mmfusion.zoo.fusion_model import FusionModel

PROJECT = "trials"


class _Oracle(keras_tuner.Oracle):
    """Hands out `first_trials` before any other, and keeps all of its state in one file.

    KerasTuner's own rewrites several files in place, so a kill can leave them cut short or at odds.
    """

    first_trials: list[dict[str, Any]]
    path: Path

    @property
    def finished(self) -> bool:
        return len(self.end_order) >= max(self.max_trials, len(self.trials))

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if len(self.trials) < len(self.first_trials):
            return {"status": "RUNNING", "values": dict(self.first_trials[len(self.trials)])}
        return super().populate_space(trial_id)

    def save(self) -> None:
        state = self.get_state()
        # KerasTuner saves an ended trial as still going, and would run it again.
        state["ongoing_trials"] = {who: id for who, id in state["ongoing_trials"].items() if id not in self.end_order}
        write_text(self.path, json.dumps([state, [trial.get_state() for trial in self.trials.values()]]))

    def reload(self) -> None:
        state, trials = json.loads(self.path.read_text())
        self.trials = {trial["trial_id"]: Trial.from_state(trial) for trial in trials}
        unfinished = list(state["ongoing_trials"].values())
        for id in unfinished:
            self.trials[id].metrics.metrics.clear()
        self.set_state({**state, "ongoing_trials": {}, "retry_queue": [*state["retry_queue"], *unfinished]})


class _Random(_Oracle, oracles.RandomSearchOracle):
    pass


class _GaussianProcess(oracles.RandomSearchOracle):
    """Random at first, and wherever the process proposes a repeat."""

    def __init__(self, random_trials: int, **options: Any) -> None:
        super().__init__(**options)
        self.random_trials = random_trials

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        scores = [trial.score for trial in self.trials.values() if trial.status == "COMPLETED"]
        if len(scores) >= self.random_trials:
            # A new one each time: KerasTuner does not save its generator, and a resumed search must equal an
            # unbroken one. By default it takes scores for exact, while a good part of their variance is the seed's.
            settings = {"seed": self.seed + len(self.trials), "hyperparameters": self.hyperparameters, "alpha": 0.1}
            advisor = oracles.BayesianOptimizationOracle(self.objective, num_initial_points=1, **settings)
            advisor.trials = {id: copy(trial) for id, trial in self.trials.items()}
            for trial in self.ongoing_trials.values():  # taken for average, so that other workers look elsewhere
                guess = advisor.trials[trial.trial_id]
                guess.status, guess.score = "COMPLETED", np.mean(scores)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="sklearn")  # about a fit to few trials, which nobody can mend
                response = advisor.populate_space(trial_id)
            if all(trial.hyperparameters.values != response["values"] for trial in self.trials.values()):
                return response
        return super().populate_space(trial_id)


class _Bayesian(_Oracle, _GaussianProcess):
    pass


class _Hyperband(_Oracle, oracles.HyperbandOracle):
    def __init__(self, budget: int, **options: Any) -> None:
        self.budget = budget
        super().__init__(hyperband_iterations=None, **options)

    def _get_num_brackets(self) -> int:
        """Without those too large for the budget, which would never get to a full-length trial."""
        sizes = [sum(self._get_size(n, step) for step in range(n + 1)) for n in range(super()._get_num_brackets())]
        return max(1, sum(size <= self.budget for size in sizes))


def make_oracle(method: str, space: SearchSpace, objective: keras_tuner.Objective, max_trials: int) -> _Oracle:
    first_trials = [space.defaults(name) for name in space.entries]
    # KerasTuner reads a seed of 0 as none. A search goes on however many trials fail.
    options = {"objective": objective, "seed": space.seed + 1, "max_consecutive_failed_trials": float("inf")}
    oracle: _Oracle
    if method == "hyperband":
        epochs = max(recipe_for(name, space.data, space.fixed[name]).epochs or 1 for name in space.entries)
        oracle = _Hyperband(max_trials - len(first_trials), max_epochs=epochs, **options)
    elif method == "bayesian":
        # KerasTuner would start with three random trials an entry, which is more than most searches have.
        random_trials = int(np.clip(max_trials // 4, 2, 20))
        oracle = _Bayesian(len(first_trials) + random_trials, **options)
    else:
        oracle = _Random(**options)
    space.declare_hyperparameters(oracle.hyperparameters)
    oracle.first_trials, oracle.max_trials, oracle.verbose = first_trials, max_trials, 0
    return oracle


def describe(options: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={x:.3g}" if isinstance(x, float) else f"{key}={x}" for key, x in options.items())


class Tuner(keras_tuner.Tuner):
    """Each trial is a run of `train`, or one for each fold, in a folder of its own.

    Attributes:
        local_oracle: The oracle of this process. On a worker it is only a copy, and `oracle` speaks to the chief's.
    """

    def __init__(
        self, oracle: _Oracle, space: SearchSpace, directory: Path, experiment: Experiment, say: Callable[[str], None]
    ) -> None:
        self.local_oracle = oracle
        self.experiment = experiment
        self.say = say
        # Given the space here, KerasTuner would build every model to learn what the oracle has already.
        super().__init__(oracle, directory=str(directory), project_name=PROJECT)
        self.hypermodel = space
        oracle.path = Path(self.project_dir, "oracle.json")
        if oracle.path.exists():
            oracle.reload()

    @property
    def is_worker(self) -> bool:
        return self.oracle is not self.local_oracle

    def save(self) -> None:
        if not self.is_worker:
            self.local_oracle.save()

    def folder(self, trial: Trial) -> Path:
        # By number, since the ids gain zeros when `max_trials` is raised.
        return Path(self.project_dir, str(int(trial.trial_id)))

    def settings(self, trial: Trial) -> tuple[str, dict[str, Any]]:
        name, options = self.hypermodel.declared_settings(trial.hyperparameters)
        # Hyperband's longer trials start afresh: a schedule that has ended cannot be continued.
        if "tuner/epochs" in trial.hyperparameters:
            options["epochs"] = trial.hyperparameters["tuner/epochs"]
        return name, options

    def pre_create_trial(self) -> None:
        if self.is_worker:
            time.sleep(0.1)  # an idle worker asks again at once

    def on_trial_begin(self, trial: Trial) -> None:
        """Trains here, since KerasTuner takes any error in `run_trial`, a full disk too, for the trial's own."""
        title, folder, space = f"Trial {int(trial.trial_id)}", self.folder(trial), self.hypermodel
        name, options = self.settings(trial)
        self.say(f"{title}: {name} with {describe(options)}")
        try:
            (found,) = self.experiment.results(name, options, {space.seed: folder}, lambda message: None)
            result = {key: x for key, x in found.summary().items() if key != "test"} | {"valid": found.held_out.mean}
        except Exception as error:
            result = {"error": failure(error)}
        write_json(folder / "result.json", result)
        self._scores = {f"val_{metric}": value for metric, value in result.get("valid", {}).items()}
        self._error, objective = result.get("error"), self.oracle.objective.name
        self.say(
            f"{title} failed. {self._error}" if self._error else f"{title}: {objective} {self._scores[objective]:.4f}"
        )

    def run_trial(self, trial: Trial) -> dict[str, float]:
        return self._scores or {self.oracle.objective.name: 0.0}  # a failed trial's score is never read

    def on_trial_end(self, trial: Trial) -> None:
        if self._error:
            trial.status, trial.message = "FAILED", self._error
        super().on_trial_end(trial)

    def model_file(self, trial: Trial) -> Path:
        """With folds, the model for the dataset's own splits is trained only when it is asked for."""
        path, space = self.folder(trial) / "model.keras", self.hypermodel
        if self.experiment.folded and not path.exists():
            list(self.experiment.runner(*self.settings(trial), [Job(space.data, space.seed, path.parent)]))
        return path

    def load_model(self, trial: Trial) -> FusionModel:
        return keras.saving.load_model(self.model_file(trial))
