"""Results as text."""

import json
from collections.abc import Mapping, Sequence
from typing import Any


def metrics_table(by_split: Mapping[str, Mapping[str, float]]) -> str:
    names = dict.fromkeys(name for metrics in by_split.values() for name in metrics)
    rows = [[name, *(number_text(each[name]) if name in each else "" for each in by_split.values())] for name in names]
    return aligned_text([["", *(f" {split}" for split in by_split)], *rows])


def number_text(value: float) -> str:
    return f"{value: d}" if isinstance(value, int) else f"{value: .4f}"


def aligned_text(rows: Sequence[Sequence[Any]]) -> str:
    from keras_mmfusion.tables import text_table  # not earlier, since the library loads Keras

    return text_table(rows)


def csv_text(rows: Sequence[Sequence[Any]]) -> str:
    from keras_mmfusion import tables

    return tables.csv_text(rows)


def without_nan(result: Any) -> Any:
    """JSON has no NaN, so a score that is not defined becomes null."""
    return json.loads(json.dumps(result), parse_constant=lambda _: None)
