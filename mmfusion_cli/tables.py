"""Results as text."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def metrics_table(by_split: Mapping[str, Mapping[str, float]]) -> str:
    names = dict.fromkeys(name for metrics in by_split.values() for name in metrics)
    rows = [[name, *(f"{each[name]: .4f}" if name in each else "" for each in by_split.values())] for name in names]
    return aligned_text([["", *(f" {split}" for split in by_split)], *rows])


def aligned_text(rows: Sequence[Sequence[Any]]) -> str:
    from keras_mmfusion.tables import text_table  # not earlier, since the library loads Keras

    return text_table(rows)


def csv_text(rows: Sequence[Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    if isinstance(cell, float):
        return f"{cell:.7g}"
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
