"""What `compare` returns."""

import math
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_mmfusion import tables
from keras_mmfusion.figures import canvas
from keras_mmfusion.figures.curves import curves_of_models
from keras_mmfusion.figures.ranking import ranking
from keras_mmfusion.files import check_free, write_text
from keras_mmfusion.tuning.contest import Contestant
from keras_mmfusion.tuning.estimate import LEVEL, deviation
from keras_mmfusion.tuning.experiment import sign_of
from keras_mmfusion.tuning.significance import Gap, gap_over_folds, gap_over_seeds, holm

OUTPUTS = (*(f"comparison.{suffix}" for suffix in ("txt", "csv", "md", "tex", "png")), "learning-curves.png")
# Fewer seeds than this say too little of their own spread to judge a gain by.
_ENOUGH_SEEDS = 3
_SPLIT_NAMES = {"valid": "validation", "test": "test"}
_Path = str | os.PathLike[str]


class Comparison:
    """Print it for the table and the verdict. With folds, "test" means the held-out folds.

    Attributes:
        metric: The metric that ranks the rows, and that the verdict is about.
        metrics: Those that are shown.
        baseline: The label of the row that the others are tested against, or None.
        rows: A dict for each model and single stream, the best on validation first: `label`, `model`, `stream`,
            `runs`, `parameters`, the mean `seconds` of training, and for `valid` and `test` the `mean` and `std` of
            `metric`. That `std` is over the seeds, or with folds the test score's is over them.
        failures: By label, why the others are missing.
    """

    def __init__(
        self, contestants: list[Contestant], metric: str, metrics: Sequence[str] = (), baseline: str | None = None
    ) -> None:
        self.metric, self.metrics = metric, list(dict.fromkeys(metrics if metric in metrics else [metric, *metrics]))
        self.failures = {each.label: each.error for each in contestants if each.error}
        self._trained = {each.label: each for each in contestants if not each.error}
        if not self._trained:
            raise ValueError(f"No model could be trained. {contestants[0].error}")
        self.baseline = baseline if baseline in self._trained else None
        first = next(iter(self._trained.values()))
        self._folds = first.results[0].held_out.folds if first.results else None
        self._fold_count, self._seed_count = len(self._folds.datasets) if self._folds else 1, len(first.runs)
        self._splits = [split for split in _SPLIT_NAMES if split in first.runs[0]]
        self._judge = self._splits[-1]
        self.rows = sorted(map(self._row, self._trained), key=lambda row: -sign_of(metric) * row["valid"]["mean"])

    def _by_seed(self, label: str, split: str, metric: str) -> np.ndarray:
        return np.array([run[split].get(metric, math.nan) for run in self._trained[label].runs])

    def _resampled(self, label: str, way: str, metric: str) -> np.ndarray:
        """`by_fold` or `by_unit` of an `Estimate`, averaged over the seeds."""
        found = [getattr(result.held_out, way).get(metric, [math.nan]) for result in self._trained[label].results]
        return np.mean(found, axis=0) if found else np.zeros(0)

    def _scores(self, label: str, split: str, metric: str) -> np.ndarray:
        if self._fold_count > 1 and split == "test":
            return self._resampled(label, "by_fold", metric)
        return self._by_seed(label, split, metric)

    def _summary(self, label: str, split: str, metric: str) -> dict[str, Any]:
        spread = deviation(self._scores(label, split, metric))
        return {
            "mean": float(self._by_seed(label, split, metric).mean()),
            "std": None if math.isnan(spread) else spread,
        }

    def _row(self, label: str) -> dict[str, Any]:
        each = self._trained[label]
        row: dict[str, Any] = {"label": label, "model": each.model, "stream": each.stream}
        row |= {split: self._summary(label, split, self.metric) for split in self._splits}
        seconds = float(np.mean([run["seconds"] for run in each.runs]))
        return {**row, "parameters": each.runs[0]["parameters"], "seconds": seconds, "runs": each.runs}

    @property
    def _can_test(self) -> bool:
        return self._fold_count > 1 or self._seed_count >= _ENOUGH_SEEDS

    def _gap(self, label: str, other: str, metric: str) -> Gap:
        def paired(way: str) -> np.ndarray:
            return self._resampled(label, way, metric) - self._resampled(other, way, metric)

        ours, theirs = (self._by_seed(each, self._judge, metric) for each in (label, other))
        difference = float(ours.mean() - theirs.mean())
        if not self._can_test:
            return Gap(difference, math.nan, math.nan)
        if self._fold_count > 1:
            return gap_over_folds(difference, paired("by_fold"), paired("by_unit"))
        return gap_over_seeds(ours, theirs, paired("by_unit"))

    @cached_property
    def tests(self) -> pd.DataFrame:
        """For each `label` and `metric`: the `difference` from the baseline, its 95% interval from `low` to `high`,
        and `p`, which is `p_alone` adjusted for the number of rows by Holm's method."""
        labels, rows = [label for label in self._trained if self.baseline not in (None, label)], []
        for metric in self.metrics:
            gaps = [self._gap(label, str(self.baseline), metric) for label in labels]
            for label, gap, p in zip(labels, gaps, holm([gap.p for gap in gaps]), strict=True):
                rows.append([label, metric, gap.difference, *gap.interval, gap.p, p])
        return pd.DataFrame(rows, columns=["label", "metric", "difference", "low", "high", "p_alone", "p"])

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The table's numbers, in the order of the models: each metric's mean, `_std`, `_difference` and `_p`."""
        tests, rows = {(test.label, test.metric): test for test in self.tests.itertuples()}, []
        for label in self._trained:
            row = self._row(label)
            rows.append({"label": label, "model": row["model"]})
            for metric in self.metrics:
                mean, spread = self._summary(label, self._judge, metric).values()
                rows[-1] |= {metric: mean, f"{metric}_std": math.nan if spread is None else spread}
                for key in ("difference", "p") if tests else ():
                    rows[-1][f"{metric}_{key}"] = getattr(tests.get((label, metric)), key, math.nan)
            rows[-1] |= {"parameters": row["parameters"], "seconds": row["seconds"]}
        return pd.DataFrame(rows)

    def _cells(self, digits: int, sign: str, prefix: str = "") -> dict[str | None, list[str]]:
        """By label, each metric's score and any p, and the parameters. The header is under None."""
        tested = bool(len(self.tests)) and self._can_test
        cells: dict[str | None, list[str]] = {
            None: [*(x for name in self.metrics for x in [prefix + name, "p"][: 1 + tested]), "parameters"]
        }
        for row in self.frame.to_dict("records"):
            own = cells[row["label"]] = []
            for name in self.metrics:
                own.append(_spread(row[name], row[f"{name}_std"], digits, sign))
                own += [_p_text(row[f"{name}_p"])] if tested else []
            own.append(f"{row['parameters']:,}")
        return cells

    @property
    def table(self) -> str:
        """As plain text, the best on validation first."""
        cells, ranked_apart = self._cells(4, "+-", f"{self._judge} "), self._judge != "valid"
        rows = [["model", *[f"valid {self.metric}"] * ranked_apart, *cells[None], "seconds"]]
        for row in self.rows:
            valid = [_spread(row["valid"]["mean"], row["valid"]["std"], 4, "+-")] * ranked_apart
            rows.append([row["label"], *valid, *cells[row["label"]], f"{row['seconds']:.1f}"])
        missing = [f"{label} is missing. {error}" for label, error in self.failures.items()]
        return "\n".join([tables.text_table(rows), *missing])

    @property
    def verdict(self) -> str:
        """Which rows differ from the baseline, and whether the best fusion beats the best single stream."""
        lines = [f"The best on validation is {self.rows[0]['label']}."]
        for test in self.tests[self.tests["metric"] == self.metric].itertuples():
            fact = f"{self._fact(test.label, test.difference)} than {self.baseline}"
            answer = "Clear" if test.p < LEVEL else "No clear"
            lines.append(f"{answer} difference: {fact} {self._evidence(test.p)}." if self._can_test else f"{fact}.")
        lines += self._on_fusion()
        if len(lines) > 1 and not self._can_test:
            lines[-1] += f" It takes {_ENOUGH_SEEDS} seeds, or folds, to tell that from noise."
        elif len(lines) > 1 and self._folds and self._folds.unit != "groups" and self._folds.samples.groups is not None:
            count = len(np.unique(self._folds.samples.groups))
            lines.append(f"That is for the {count} held-out groups only. With `folds`, it would speak of others too.")
        return "\n".join(lines)

    def _on_fusion(self) -> list[str]:
        """Validation picks the two, and test judges between them."""
        fused, single = ([row for row in self.rows if (row["stream"] is None) == kind] for kind in (True, False))
        if not fused or not single:
            return []
        gap = self._gap(fused[0]["label"], single[0]["label"], self.metric)
        fact = f"{self._fact(fused[0]['label'], gap.difference)} than the best single stream, {single[0]['stream']}"
        if not self._can_test:
            return [f"{fact}."]
        # With no test split, the scores that picked the pair also judge it.
        p = min(gap.p * (len(fused) * len(single) if self._judge == "valid" else 1), 1)
        clear = "helps" if sign_of(self.metric) * gap.difference > 0 else "does not help"
        return [f"Fusion {clear if p < LEVEL else 'makes no clear difference'}: {fact} {self._evidence(p)}."]

    def _fact(self, label: str, difference: float) -> str:
        way = "better" if sign_of(self.metric) * difference >= 0 else "worse"
        return f"{label} is {abs(difference):.4f} {way} in {_SPLIT_NAMES[self._judge]} {self.metric}"

    def _evidence(self, p: float) -> str:
        over = f"{self._fold_count} folds" if self._fold_count > 1 else f"{self._seed_count} seeds"
        return f"(p {'' if p < 0.001 else '= '}{_p_text(p) or 'undefined'}, over {over})"

    def __str__(self) -> str:
        return f"{self.table}\n{self.verdict}"

    __repr__ = __str__

    def _paper_rows(self, digits: int) -> list[list[str]]:
        return [["model" if label is None else label, *own] for label, own in self._cells(digits, "±").items()]

    def to_csv(self, path: _Path | None = None, *, overwrite: bool = False) -> str:
        """Returns `frame`, and writes it to `path` if that is given. No text in it runs as a spreadsheet's formula."""
        return _written(tables.frame_csv(self.frame), path, overwrite)

    def to_markdown(self, path: _Path | None = None, *, digits: int = 3, overwrite: bool = False) -> str:
        """As `to_csv`, with each metric's mean ± standard deviation and p."""
        return _written(tables.markdown_table(self._paper_rows(digits)), path, overwrite)

    def to_latex(self, path: _Path | None = None, *, digits: int = 3, overwrite: bool = False) -> str:
        """As `to_markdown`, in a `tabular` that needs no package."""
        return _written(tables.latex_table(self._paper_rows(digits)), path, overwrite)

    def plot(self, path: _Path) -> None:
        """Draws each row's mean, standard deviation and seeds or folds; then its parameters and time."""
        scores = {
            f"{_SPLIT_NAMES[split]} {self.metric}": [self._scores(x["label"], split, self.metric) for x in self.rows]
            for split in self._splits
        }
        each, better = "fold" if self._fold_count > 1 else "seed", "higher" if sign_of(self.metric) > 0 else "lower"
        title = f"Mean, standard deviation and each {each}; {better} is better"
        canvas.save(ranking(self.rows, scores, title), Path(path))

    def plot_curves(self, path: _Path, *, overwrite: bool = False) -> None:
        """Draws every model's validation score after each epoch: `metric` if training logs it, or else the loss."""
        canvas.check_destination(Path(path), overwrite)
        histories = {
            label: [run.history for result in each.results for run in result.runs]
            for label, each in self._trained.items()
        }
        scores = {row["label"]: row["valid"]["mean"] for row in self.rows}
        canvas.save(curves_of_models(histories, self.metric, scores), Path(path))

    def write(self, folder: Path) -> None:
        """Puts the tables and the plots in the directory of the runs."""
        *texts, plot, curves = (folder / name for name in OUTPUTS)
        for path, text in zip(texts, (str(self), self.to_csv(), self.to_markdown(), self.to_latex()), strict=True):
            _written(text, path, overwrite=True)
        self.plot(plot)
        self.plot_curves(curves, overwrite=True)


def _spread(mean: float, spread: float | None, digits: int, sign: str) -> str:
    return f"{mean:.{digits}f}" + ("" if spread is None or math.isnan(spread) else f" {sign} {spread:.{digits}f}")


def _p_text(p: float) -> str:
    return "" if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def _written(text: str, path: _Path | None, overwrite: bool) -> str:
    if path is not None:
        check_free([Path(path)], overwrite)
        write_text(Path(path), text.removesuffix("\n"))
    return text
