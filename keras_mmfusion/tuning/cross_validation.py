"""What `cross_validate` returns."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_mmfusion.files import write_text
from keras_mmfusion.tables import frame_csv, text_table
from keras_mmfusion.tasks import task_of
from keras_mmfusion.tuning.estimate import deviation
from keras_mmfusion.tuning.experiment import Result

OUTPUTS = _SUMMARY, _FOLDS, _GROUPS, _PREDICTIONS = "scores.txt", "folds.csv", "groups.csv", "predictions.csv"


class CrossValidation:
    """Print it for each metric's mean and interval.

    Attributes:
        mean: Each metric's mean over the folds. If a fold lacks a class, or a target is constant in one, the
            metrics that this would distort, such as F1, AUROC and correlation, are those of `pooled`.
        pooled: The metrics of all out-of-fold predictions together.
        unit: What the intervals resample: "groups", "recordings", "stretches of time" or "samples".
        datasets: For each fold, the `train`, `valid` and `test` samples.
    """

    def __init__(self, result: Result) -> None:
        self._runs, self._estimate, self._folds = result.runs, result.held_out, result.held_out.folds
        self.mean, self.pooled = self._estimate.mean, self._estimate.pooled
        self.unit, self.datasets = self._folds.unit, self._folds.datasets

    @property
    def interval(self) -> dict[str, tuple[float, float]]:
        """For each metric, a 95% interval (low, high) around `mean`, from leaving out each of the `unit` in turn."""
        return self._estimate.interval

    @cached_property
    def folds(self) -> pd.DataFrame:
        """A row for each fold: its number `fold`, its held-out `samples`, its metrics, `epochs` and `seconds`."""
        parts = enumerate(zip(self.datasets, self._estimate.per_fold, self._runs, strict=True), 1)
        rows = [
            {"fold": number, "samples": len(data.test), **scores, "epochs": len(run.history), "seconds": run.seconds}
            for number, (data, scores, run) in parts
        ]
        return pd.DataFrame(rows, columns=["fold", "samples", *self.mean, "epochs", "seconds"])

    @cached_property
    def groups(self) -> pd.DataFrame:
        """A row for each `group`, such as a person: its `fold`, `samples` and metrics. Empty if there are none."""
        groups, rows = self._folds.samples.groups, []
        if groups is not None:
            names, first, member, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
            owner = member[self._estimate.owners]
            for index, name in enumerate(names.tolist()):
                row = {"group": name, "fold": self._folds.held_out_in[first[index]] + 1, "samples": sizes[index]}
                rows.append(row | self._estimate.score(np.flatnonzero(owner == index)))
        return pd.DataFrame(rows, columns=["group", "fold", "samples", *self.mean])

    @cached_property
    def outputs(self) -> np.ndarray:
        """What `mmf.predict` gave for each row of `predictions`, when its fold was held out."""
        samples = self._folds.samples
        if not samples.spec.per_step:
            return self._estimate.outputs
        outputs = np.zeros(samples.labels.shape, "float32")
        outputs[samples.real_steps()] = self._estimate.outputs
        return outputs

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for every sample: `id`, any `group`, `fold`, `label` and `prediction`.

        Classes add `confidence` and a `probability/CLASS` each. Several targets or labels have a `label/NAME` and
        a `prediction/NAME` each. With targets at every step, a cell holds an array.
        """
        samples, task = self._folds.samples, task_of(self._folds.samples.spec)
        columns: dict[str, Any] = {"id": samples.ids, "group": samples.groups, "fold": self._folds.held_out_in + 1}
        names = task.output_names(samples.spec)
        if task.exclusive:
            classes = np.array(samples.spec.class_names or range(len(names)))
            columns |= {"label": classes[samples.labels], "prediction": classes[self.outputs.argmax(axis=1)]}
            columns["confidence"] = self.outputs.max(axis=1)
            columns |= {f"probability/{name}": x for name, x in zip(classes, self.outputs.T, strict=True)}
        else:
            ends = np.cumsum(np.bincount(self._estimate.owners, minlength=len(samples)))[:-1]
            for kind, rows in (("label", samples.target_rows()), ("prediction", self._estimate.outputs)):
                for name, x in zip(names, rows.T, strict=True):
                    cells = pd.Series(np.split(x, ends), dtype=object) if samples.spec.per_step else x
                    columns[kind if len(names) == 1 else f"{kind}/{name}"] = cells
        return pd.DataFrame({name: column for name, column in columns.items() if column is not None})

    def __str__(self) -> str:
        rows = [["", "mean", "95% interval", "std over folds"]]
        for name, mean in self.mean.items():
            spread = deviation(self.folds[name].to_numpy("float64"))
            rows.append([name, f"{mean:.4f}", "{:.4f} to {:.4f}".format(*self.interval[name]), f"{spread:.4f}"])
        counts = f"{len(self.datasets)} folds of {len(self._folds.samples):,} samples"
        return f"{text_table(rows)}\n{counts}. The intervals resample {self._folds.units.max() + 1:,} {self.unit}."

    __repr__ = __str__

    def write(self, folder: Path) -> None:
        """Puts the scores and the predictions in the directory of the runs."""
        write_text(folder / _SUMMARY, str(self))
        predictions = self.predictions
        if self._folds.samples.spec.per_step:
            predictions = predictions.map(lambda x: json.dumps(x.tolist()) if isinstance(x, np.ndarray) else x)
        for name, frame in ((_FOLDS, self.folds), (_GROUPS, self.groups), (_PREDICTIONS, predictions)):
            if len(frame):
                write_text(folder / name, frame_csv(frame).removesuffix("\n"))
