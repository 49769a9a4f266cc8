"""Results as text."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def metrics_table(by_split: Mapping[str, Mapping[str, float]]) -> str:
    names = dict.fromkeys(name for metrics in by_split.values() for name in metrics)
    lines = [" " * 18 + "".join(f"{split:>10}" for split in by_split)]
    for name in names:
        cells = (f"{metrics[name]:10.4f}" if name in metrics else " " * 10 for metrics in by_split.values())
        lines.append(f"{name:18}" + "".join(cells))
    return "\n".join(lines)


def aligned_text(rows: Sequence[Sequence[Any]]) -> str:
    """Columns as wide as their cells. Characters that a terminal would act on are shown as escapes."""
    cells = [["".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def csv_text(rows: Sequence[Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    if isinstance(cell, float):
        return f"{cell:.7g}"
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
