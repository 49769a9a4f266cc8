"""Tables as plain text, CSV, Markdown and LaTeX. In each, a cell's text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

Rows = Sequence[Sequence[Any]]
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
# An underscore within a word is no emphasis, and metrics' names are full of them.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


def _printable(cell: Any) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))


def text_table(rows: Rows) -> str:
    """Columns as wide as their cells. Characters that a terminal would act on are shown as escapes."""
    cells = [list(map(_printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def csv_text(rows: Rows) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. NaN is an empty cell."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue()


def frame_csv(frame: Any) -> str:
    """A data frame without its index."""
    return csv_text([list(frame.columns), *frame.itertuples(index=False)])


def _inert(cell: Any) -> Any:
    if isinstance(cell, float):
        return f"{cell:.7g}" if cell == cell else ""
    if not isinstance(cell, str):
        return cell
    # A carriage return would start a row in some readers.
    return ("'" if _FORMULA.match(cell) else "") + re.sub("\r\n?", "\n", cell)


def markdown_table(rows: Rows) -> str:
    """The first row is the header, and all columns but the first are aligned right."""
    header, *body = ([_MARKDOWN.sub(r"\\\g<0>", _printable(cell)) for cell in row] for row in rows)
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *body))


def latex_table(rows: Rows) -> str:
    """A `tabular` laid out as `markdown_table` is. It needs no package."""
    header, *body = (" & ".join(_printable(x).translate(str.maketrans(_LATEX)) for x in row) + r" \\" for row in rows)
    start = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    return "\n".join([start, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])
