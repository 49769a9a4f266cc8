"""What `compare` returns."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.figures.canvas import canvas, save
from keras_mmfusion.tables import text_table
from keras_mmfusion.tuning.trials import sign_of

# Fewer seeds than this say too little of their own spread to judge a gain by.
_ENOUGH_SEEDS = 3
_SPLIT_NAMES = {"valid": "validation", "test": "test"}


@dataclass
class Contestant:
    """A model, or the baseline that reads only `stream`.

    Attributes:
        runs: For each seed, a dict of `seed`, the metrics of `valid` and `test`, `parameters`, `epochs`, `seconds`.
        error: Why it could not be trained, or None.
    """

    label: str
    model: str
    stream: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None


class Comparison:
    """Print it for the table and the verdict.

    Attributes:
        metric: The metric that is shown.
        rows: A dict for each model and baseline, the best on validation first: `label`, `model`, `stream`, `runs`,
            `parameters`, the mean `seconds` of training, and for `valid` and `test` the `mean` and `std` over seeds.
        failures: By label, why the others are missing.
    """

    def __init__(self, contestants: list[Contestant], metric: str) -> None:
        self.metric = metric
        self.failures = {each.label: each.error for each in contestants if each.error}
        trained = [each for each in contestants if not each.error]
        if not trained:
            raise ValueError(f"No model could be trained. {contestants[0].error}")
        self._splits = [split for split in _SPLIT_NAMES if split in trained[0].runs[0]]
        self.rows = sorted(map(self._row, trained), key=lambda row: -sign_of(metric) * row["valid"]["mean"])

    def _scores(self, runs: list[dict[str, Any]], split: str) -> np.ndarray:
        return np.array([run[split][self.metric] for run in runs])

    def _row(self, each: Contestant) -> dict[str, Any]:
        row: dict[str, Any] = {"label": each.label, "model": each.model, "stream": each.stream}
        for split in self._splits:
            scores = self._scores(each.runs, split)
            row[split] = {"mean": float(scores.mean()), "std": float(scores.std(ddof=1)) if len(scores) > 1 else None}
        seconds = float(np.mean([run["seconds"] for run in each.runs]))
        return {**row, "parameters": each.runs[0]["parameters"], "seconds": seconds, "runs": each.runs}

    @property
    def table(self) -> str:
        def spread(mean: float, std: float | None) -> str:
            return f"{mean:.4f}" + ("" if std is None else f" +- {std:.4f}")

        header = ["model", *(f"{split} {self.metric}" for split in self._splits), "parameters", "seconds"]
        rows = [
            [row["label"], *(spread(**row[s]) for s in self._splits), f"{row['parameters']:,}", f"{row['seconds']:.1f}"]
            for row in self.rows
        ]
        missing = [f"{label} is missing. {error}" for label, error in self.failures.items()]
        return "\n".join([text_table([header, *rows]), *missing])

    @property
    def verdict(self) -> str:
        """The best fusion against the best single stream. Validation picks the two, and test judges between them."""
        best = f"The best on validation is {self.rows[0]['label']}."
        fused = next((row for row in self.rows if row["stream"] is None), None)
        single = next((row for row in self.rows if row["stream"] is not None), None)
        if fused is None or single is None:
            return best
        split, seeds = self._splits[-1], len(fused["runs"])
        gain = sign_of(self.metric) * (fused[split]["mean"] - single[split]["mean"])
        fact = (
            f"{fused['label']} is {abs(gain):.4f} {'better' if gain >= 0 else 'worse'} in {_SPLIT_NAMES[split]} "
            f"{self.metric} than the best single stream, {single['stream']}"
        )
        if seeds < _ENOUGH_SEEDS:
            return f"{best}\n{fact}. It takes {_ENOUGH_SEEDS} seeds to tell that from noise."
        error = math.hypot(fused[split]["std"], single[split]["std"]) / math.sqrt(seeds)
        answer = "makes no clear difference" if abs(gain) <= 2 * error else "helps" if gain > 0 else "does not help"
        return f"{best}\nFusion {answer}: {fact} (standard error {error:.4f}, over {seeds} seeds)."

    def __str__(self) -> str:
        return f"{self.table}\n{self.verdict}"

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws each row's mean, standard deviation and seeds; then its parameters and time."""
        places = np.arange(len(self.rows))
        colours = ["C0" if row["stream"] is None else "C1" for row in self.rows]
        count = len(self._splits)
        with canvas(5.5 + 3 * count, 1.3 + 0.32 * len(places)) as drawn:
            panels = drawn.subplots(1, count + 2, sharey=True, width_ratios=[3] * count + [2, 2])
            for axes, split in zip(panels, self._splits, strict=False):
                for place, row, colour in zip(places, self.rows, colours, strict=True):
                    scores = self._scores(row["runs"], split)
                    axes.plot(scores, np.full(len(scores), place), "|", color="0.3", markersize=11)
                    axes.errorbar(row[split]["mean"], place, xerr=row[split]["std"], fmt="o", color=colour)
                axes.set_xlabel(f"{_SPLIT_NAMES[split]} {self.metric}")
                axes.grid(color="0.92")
            for axes, key, label in zip(
                panels[count:], ("parameters", "seconds"), ("parameters", "seconds to train"), strict=True
            ):
                bars = axes.barh(places, [row[key] for row in self.rows], 0.6, color=colours)
                axes.bar_label(bars, fmt="{:,.0f}" if key == "parameters" else "{:,.1f}", padding=3, fontsize="small")
                axes.set(xlabel=label, xticks=[], xmargin=0.4)
            panels[0].set_yticks(places, [row["label"] for row in self.rows])
            panels[0].set_ylim(len(places) - 0.5, -0.5)
            better = "higher" if sign_of(self.metric) > 0 else "lower"
            drawn.suptitle(f"Mean, standard deviation and each seed; {better} is better", fontsize="medium")
            save(drawn, Path(path))
