"""Writes the tables of docs/results.md and of the presets' cards from the recorded runs: python -m results.tables"""

import json
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from results import known_answers
from results.records import AEON, MAIN, MERGED, ROOT, SENSORS, SUITE, TREES, UEA, ZOO, read_records

_SLOT = re.compile(r"(<!-- table: (\w+) ?(\w*) -->\n).*?(<!-- end -->)", re.DOTALL)
_TITLES = {"accuracy": "accuracy", "f1_macro": "macro F1", "mae": "MAE", "acc2_non0": "non-0 accuracy", "corr": "corr"}
Runs = Sequence[dict[str, Any]]


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = ("| " + " | ".join(row) + " |\n" for row in [header, *rows])
    return first + "|---" * len(header) + "|\n" + "".join(rest)


def figure(values: Sequence[float], metric: str) -> str:
    """The mean, and the sample standard deviation if there is one. Rates are in percent."""
    factor, digits = (1, 3) if metric in ("mae", "corr") else (100, 1)
    parts = [statistics.mean(values), *([statistics.stdev(values)] if len(values) > 1 else [])]
    return " ± ".join(f"{factor * part:.{digits}f}" for part in parts)


def over(runs: Runs, split: str, metric: str) -> str:
    return figure([run[split][metric] for run in runs], metric)


def _metrics(run: dict[str, Any]) -> list[str]:
    return ["accuracy", "f1_macro"] if "accuracy" in run["test"] else ["mae", "acc2_non0", "corr"]


_HEADINGS = {AEON: "aeon's MiniRocket", TREES: "trees", MERGED: "auto, on train and valid"}
_COLUMNS = (AEON, TREES, "minirocket", "concatenation", *MAIN, "auto")


def _scores(name: str, row: str, metric: str) -> dict[int, float]:
    """By seed."""
    runs = read_records("suite").get(name, {}).get(row, ())
    return {run["seed"]: run["test"][metric] for run in runs if metric in run["test"]}


def _by_set(names: Sequence[str], columns: Sequence[str], metric: str, overall: str | None = None) -> str:
    """`overall` is "mean" or "median", for a row that sums the sets up."""

    def cell(values: Sequence[float]) -> str:
        return figure(values, metric) if values else ""

    # What has not been run yet is left out.
    columns = [row for row in columns if any(_scores(name, row, metric) for name in names)]
    shown = [name for name in names if any(_scores(name, row, metric) for row in columns)]
    rows = [[f"`{name}`", *(cell(list(_scores(name, row, metric).values())) for row in columns)] for name in shown]
    found = {row: [_scores(name, row, metric) for name in names] for row in columns}
    if overall:
        average = getattr(statistics, overall)
        whole = {row: sorted(set.intersection(*map(set, found[row]))) for row in columns}
        means = [cell([average(x[seed] for x in found[row]) for seed in whole[row]]) for row in columns]
        rows.append([f"**{overall}**", *(mean and f"**{mean}**" for mean in means)])
    rows.append(["seeds", *(str(min(len(runs) for runs in found[row] if runs)) for row in columns)])
    return markdown(["", *(_HEADINGS.get(row, f"`{row}`") for row in columns)], rows)


def suite(part: str) -> str:
    return {
        "eleven": lambda: _by_set(SUITE, _COLUMNS, "f1_macro", "mean"),
        "confidence": lambda: _by_set(SUITE, _COLUMNS, "ece", "median"),
        "heart": lambda: _by_set(["ieee_ppg"], _COLUMNS, "mae"),
        "uea": lambda: _by_set(UEA, ["auto", MERGED], "accuracy", "mean"),
        "presets": lambda: _by_set([*SENSORS, "ravdess"], [*MAIN, "auto"], "accuracy"),
        "mosi": lambda: _by_set(["mosi"], MAIN, "mae"),
        "known": lambda: _by_set(list(known_answers.TASKS), MAIN, "accuracy"),
    }[part]()


def card(name: str) -> str:
    measured = json.loads((ZOO / name / "measured.json").read_text())
    presets, metrics = list(measured.values()), _metrics(measured[MAIN[0]])
    lead = metrics[0]
    rows = [
        ["seed", *(str(preset["seed"]) for preset in presets)],
        ["parameters", *(f"{preset['parameters']:,}" for preset in presets)],
        [f"validation {_TITLES[lead]}", *(over([preset], "valid", lead) for preset in presets)],
        *([f"test {_TITLES[metric]}", *(over([preset], "test", metric) for preset in presets)] for metric in metrics),
    ]
    for stream in presets[0]["test_without"]:
        cells = (over([preset["test_without"]], stream, lead) for preset in presets)
        rows.append([f"test {_TITLES[lead]} without `{stream}`", *cells])
    for metric in metrics[:2] if "test_from_recipes" in presets[0] else ():
        cells = (over([preset], "test_from_recipes", metric) for preset in presets)
        rows.append([f"test {_TITLES[metric]} from the sentence alone", *cells])
    return markdown(["", *measured], rows)


def transfer(_: str) -> str:
    rows = []
    for row, runs in read_records("transfer").items():
        sides = ([run for run in runs if run["pretrained"] == side] for side in (False, True))
        rows.append([*row.split(": "), *(over(side, "test", "accuracy") for side in sides)])
    return markdown(["preset and new data", "model", "from scratch", "from the preset"], rows)


def _on_mosi(records: dict[str, Runs]) -> str:
    columns = ("valid", "mae"), ("test", "mae"), ("test", "acc2_non0"), ("test", "corr")
    rows = [[row, *(over(runs, *column) for column in columns), str(len(runs))] for row, runs in records.items()]
    return markdown(["", "validation MAE", "test MAE", "test non-0 accuracy", "test corr", "seeds"], rows)


def published(part: str) -> str:
    if part == "fine_tuned":
        return _on_mosi(read_records("fine_tune_mosi"))
    records = read_records("published")
    by_folds = {"`gramformer`": records.pop("ravdess"), "`auto`": records.pop("ravdess auto")}
    if part == "mosi":
        return _on_mosi(records)
    rows = []
    for row, runs in by_folds.items():
        folds = [figure(scores, "accuracy") for scores in zip(*(run["folds"] for run in runs), strict=True)]
        rows.append([row, *folds, f"**{over(runs, 'test', 'accuracy')}**"])
    return markdown(["", *(f"fold {number}" for number in range(len(folds))), "mean"], rows)


def pages() -> dict[Path, str]:
    """Each page as it should be."""
    makers = {"suite": suite, "card": card, "transfer": transfer, "published": published}

    def fill(slot: re.Match[str]) -> str:
        start, kind, name, end = slot.groups()
        return start + makers[kind](name) + end

    paths = [ROOT / "docs" / "results.md", *sorted(ZOO.glob("*/README.md"))]
    return {path: _SLOT.sub(fill, path.read_text(encoding="utf-8")) for path in paths}


def write_all() -> None:
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_all()
