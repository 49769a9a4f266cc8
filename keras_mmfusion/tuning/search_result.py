"""What `tune` returns."""

import json
import os
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner.engine.trial import Trial

from keras_mmfusion.figures.canvas import canvas, save
from keras_mmfusion.files import atomic_write, write_text
from keras_mmfusion.tables import text_table
from keras_mmfusion.tuning.experiment import sign_of
from keras_mmfusion.tuning.tuner import Tuner, describe
from keras_mmfusion.zoo.fusion_model import FusionModel

OUTPUTS = _TABLE, _PLOT, _MODEL = "trials.txt", "trials.png", "model.keras"


class Search:
    """The trials of a search that have ended.

    Attributes:
        tuner: The `keras_tuner.Tuner`.
        objective: The metric that ranks the trials, on the validation split or over the folds.
        trials: A dict for each, in order: `trial`, `model`, `options`, `default` and `score`; then `valid` (all
            metrics), `parameters`, `epochs` and `seconds`, or else `error`.
    """

    def __init__(self, tuner: Tuner) -> None:
        self.tuner = tuner
        self.objective: str = tuner.local_oracle.objective.name.removeprefix("val_")
        self._ended = {int(id): tuner.local_oracle.trials[id] for id in tuner.local_oracle.end_order}
        self.trials = [self._row(self._ended[number]) for number in sorted(self._ended)]
        scored = [row for row in self.trials if row["score"] is not None]
        # Of equals the earlier wins, and so the defaults do.
        self._ranked = sorted(scored, key=lambda row: -sign_of(self.objective) * row["score"])

    def _row(self, trial: Trial) -> dict[str, Any]:
        name, options = self.tuner.settings(trial)
        number = int(trial.trial_id)
        result = json.loads((self.tuner.folder(trial) / "result.json").read_text())
        score = result["valid"][self.objective] if trial.status == "COMPLETED" else None
        default = number < len(self.tuner.local_oracle.first_trials)
        return {"trial": number, "model": name, "options": options, "default": default, "score": score, **result}

    def require_best(self) -> dict[str, Any]:
        if not self._ranked:
            cause = f" The first failed with {self.trials[0].get('error')}" if self.trials else ""
            raise ValueError(f"No trial has succeeded.{cause}")
        return self._ranked[0]

    @property
    def best_name(self) -> str:
        return self.require_best()["model"]

    @property
    def best_options(self) -> dict[str, Any]:
        """`mmf.train(best_name, data, seed=seed, **best_options)` repeats `best_model`."""
        return dict(self.require_best()["options"])

    @property
    def best_hyperparameters(self) -> keras_tuner.HyperParameters:
        return self._ended[self.require_best()["trial"]].hyperparameters

    @cached_property
    def best_model(self) -> FusionModel:
        return self.tuner.load_model(self._ended[self.require_best()["trial"]])

    @property
    def table(self) -> str:
        """Every trial, the best first."""
        rows = []
        for row in [*self._ranked, *(row for row in self.trials if row["score"] is None)]:
            first = next((each for each in self.trials if each["default"] and each["model"] == row["model"]), None)
            usual = first["options"] if first else {}
            changes = {key: value for key, value in row["options"].items() if value != usual.get(key)}
            note = "(defaults)" if row["default"] else describe(changes)
            if row["score"] is None:
                reason = row.get("error", "The score is not a number.")
                rows.append([row["trial"], row["model"], "failed", "", "", "", f"{note}: {reason}"])
            else:
                cost = f"{row['parameters']:,}", row["epochs"], f"{row['seconds']:.0f}"
                rows.append([row["trial"], row["model"], f"{row['score']:.4f}", *cost, note])
        header = ["trial", "model", f"valid {self.objective}", "parameters", "epochs", "seconds", "changes"]
        return text_table([header, *rows])

    def __str__(self) -> str:
        return self.table

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the score of each trial against its number and against its size."""
        best, sign = self.require_best(), sign_of(self.objective)
        scored = sorted(self._ranked, key=lambda row: row["trial"])

        def column(rows: list[dict[str, Any]], key: str) -> np.ndarray:
            return np.array([row[key] for row in rows])

        with canvas(10, 4) as drawn:
            by_number, by_size = drawn.subplots(1, 2, sharey=True, width_ratios=(3, 2))
            record = sign * np.maximum.accumulate(sign * column(scored, "score"))
            by_number.step(column(scored, "trial"), record, where="post", color="0.6", label="best so far", zorder=1)
            for axes, key in ((by_number, "trial"), (by_size, "parameters")):
                for index, name in enumerate(dict.fromkeys(column(scored, "model"))):
                    rows = [row for row in scored if row["model"] == name]
                    marker = "o^"[index // 10 % 2]  # there are ten colours
                    axes.scatter(column(rows, key), column(rows, "score"), 28, f"C{index}", marker=marker, label=name)
                for label, marker, rows in (
                    ("defaults", "s", [row for row in scored if row["default"]]),
                    (f"best: trial {best['trial']}", "o", [best]),
                ):
                    ring = {"marker": marker, "facecolors": "none", "edgecolors": "black", "label": label}
                    axes.scatter(column(rows, key), column(rows, "score"), 130, **ring)
                axes.set_xlabel(key)
                axes.grid(axis="y", color="0.92")
                axes.set_axisbelow(True)
            by_number.locator_params(axis="x", integer=True)
            by_number.set_ylabel(f"validation {self.objective}")
            by_size.xaxis.set_major_formatter("{x:,.0f}")
            by_size.locator_params(axis="x", nbins=4)
            drawn.legend(*by_number.get_legend_handles_labels(), loc="outside right upper")
            save(drawn, Path(path))

    def write(self) -> None:
        """Puts the table, the plot and the best model in the search's directory."""
        folder = Path(self.tuner.directory)
        write_text(folder / _TABLE, self.table)
        self.plot(folder / _PLOT)
        saved = self.tuner.model_file(self._ended[self.require_best()["trial"]])
        with atomic_write(folder / _MODEL) as scratch:
            shutil.copyfile(saved, scratch)
