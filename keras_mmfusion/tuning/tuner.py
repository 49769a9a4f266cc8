"""KerasTuner's searches, changed to start with the defaults, to outlive a kill, and to train with `train`."""

import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import keras_tuner
import numpy as np
from keras_tuner import oracles
from keras_tuner.engine.trial import Trial

from keras_mmfusion.files import atomic_write
from keras_mmfusion.training.recipe import recipe_for
from keras_mmfusion.training.run_folder import write_json
from keras_mmfusion.tuning.hypermodel import SearchSpace
from keras_mmfusion.tuning.reports import describe
from keras_mmfusion.tuning.trials import Runner, reason_for
from keras_mmfusion.zoo.fusion_model import FusionModel

PROJECT = "trials"


class _Oracle(keras_tuner.Oracle):
    """Hands out `first_trials` before any other, and keeps all of its state in one file.

    KerasTuner's own rewrites several files in place, so a kill can leave them cut short or at odds.
    """

    first_trials: list[dict[str, Any]]

    @property
    def path(self) -> Path:
        return Path(self._get_oracle_fname())

    @property
    def finished(self) -> bool:
        return len(self.trials) >= self.max_trials and not self._retry_queue

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if len(self.trials) < len(self.first_trials):
            return {"status": "RUNNING", "values": dict(self.first_trials[len(self.trials)])}
        return super().populate_space(trial_id)

    def save(self) -> None:
        state = self.get_state()
        # KerasTuner saves an ended trial as still going, and would run it again.
        state["ongoing_trials"] = {who: id for who, id in state["ongoing_trials"].items() if id not in self.end_order}
        with atomic_write(self.path) as scratch:
            scratch.write_text(json.dumps([state, [trial.get_state() for trial in self.trials.values()]]))

    def reload(self) -> None:
        state, trials = json.loads(self.path.read_text())
        self.trials = {trial["trial_id"]: Trial.from_state(trial) for trial in trials}
        self.set_state(state)
        for trial in self.ongoing_trials.values():
            trial.metrics.metrics.clear()
            self._retry_queue.append(trial.trial_id)
        self.ongoing_trials: dict[str, Trial] = {}

    def _save_trial(self, trial: Trial) -> None:
        pass


class _Random(_Oracle, oracles.RandomSearchOracle):
    pass


class _Bayesian(_Oracle, oracles.BayesianOptimizationOracle):
    def populate_space(self, trial_id: str) -> dict[str, Any]:
        # KerasTuner does not save this generator, and a resumed search must equal an unbroken one.
        self._random_state = np.random.RandomState([self.seed, len(self.trials)])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="sklearn")  # about the fit to a few trials, which nobody can mend
            response = super().populate_space(trial_id)
        repeated = len(self.trials) >= len(self.first_trials) and response["values"]
        return self._random_populate_space() if repeated and self._duplicate(response["values"]) else response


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
        epochs = max(recipe_for(name, space.data, space.fixed[name]).epochs for name in space.entries)
        oracle = _Hyperband(max_trials - len(first_trials), max_epochs=epochs, **options)
    elif method == "bayesian":
        # KerasTuner would start with three random trials an entry, which is more than most searches have.
        # It would also take scores for exact, while a good part of their variance is the seed's.
        random_trials = int(np.clip(max_trials // 4, 2, 20))
        oracle = _Bayesian(num_initial_points=len(first_trials) + random_trials, alpha=0.1, **options)
    else:
        oracle = _Random(**options)
    oracle.first_trials, oracle.max_trials, oracle.verbose = first_trials, max_trials, 0
    return oracle


class Tuner(keras_tuner.Tuner):
    """Each trial is a run of `train`, in a folder of its own, and is scored by `evaluate` on the validation split.

    Attributes:
        book: The oracle of this process. On a worker it is only a copy, and `oracle` speaks to the chief's.
    """

    hypermodel: SearchSpace

    def __init__(
        self, oracle: _Oracle, space: SearchSpace, directory: Path, run: Runner, say: Callable[[str], None]
    ) -> None:
        self.book = oracle
        self.run = run
        self.say = say
        super().__init__(oracle, space, directory=str(directory), project_name=PROJECT)
        if oracle.path.exists():
            oracle.reload()

    @property
    def is_worker(self) -> bool:
        return self.oracle is not self.book

    def _populate_initial_space(self) -> None:
        self.hypermodel.declare_hyperparameters(self.book.hyperparameters)

    def save(self) -> None:
        if not self.is_worker:
            self.book.save()

    def folder(self, trial: Trial) -> Path:
        # By number, since the ids gain zeros when `max_trials` is raised.
        return Path(self.project_dir, str(int(trial.trial_id)))

    def settings(self, trial: Trial) -> tuple[str, dict[str, Any]]:
        name, options = self.hypermodel.settings(trial.hyperparameters)
        # Hyperband's longer trials start afresh: a cosine that has ended cannot be continued.
        if "tuner/epochs" in trial.hyperparameters:
            options["epochs"] = trial.hyperparameters["tuner/epochs"]
        return name, options

    def pre_create_trial(self) -> None:
        if self.is_worker:
            time.sleep(0.1)  # an idle worker asks again at once

    def run_trial(self, trial: Trial) -> dict[str, float]:
        title, folder, data = f"Trial {int(trial.trial_id)}", self.folder(trial), self.hypermodel.data
        name, options = self.settings(trial)
        self.say(f"{title}: {name} with {describe(options)}")
        try:
            result = self.run(name, data, seed=self.hypermodel.seed, directory=folder, **options)
        except Exception as error:
            reason = reason_for(error)
            self.say(f"{title} failed. {reason}")
            write_json(folder / "result.json", {"error": reason})
            raise keras_tuner.errors.FailedTrialError(reason) from None
        write_json(folder / "result.json", result)
        objective, scores = self.oracle.objective.name, result["valid"]
        self.say(f"{title}: {objective} {scores[objective.removeprefix('val_')]:.4f}")
        return {f"val_{metric}": value for metric, value in scores.items()}

    def _try_run_and_update_trial(self, trial: Trial) -> None:
        """KerasTuner's would take any error for the trial's own, and print its traceback."""
        try:
            self._run_and_update_trial(trial)
            trial.status = "COMPLETED"
        except keras_tuner.errors.FailedTrialError as error:
            trial.status, trial.message = "FAILED", str(error)

    def load_model(self, trial: Trial) -> FusionModel:
        return keras.saving.load_model(self.folder(trial) / "model.keras")
