"""Tables as plain text."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any


def text_table(rows: Sequence[Sequence[Any]]) -> str:
    """Columns as wide as their cells. Characters that a terminal would act on are shown as escapes."""
    cells = [["".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
