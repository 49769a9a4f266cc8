"""Reads a table from an Excel workbook, through openpyxl."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_mmfusion import extras
from keras_mmfusion.data import limits
from keras_mmfusion.data.readers.registry import has_suffix, register
from keras_mmfusion.data.tables.label_table import TABLE_NAME
from keras_mmfusion.data.tables.table import HEAD_ROWS, Table, clean

_MOST_CELLS = 10_000_000


@register("xlsx", "Excel workbook", "table", has_suffix(".xlsx", ".xlsm"))
class Workbook(Table):
    """Its only sheet that holds a table, or else the one that is called "labels"."""

    def __init__(self, path: Path, memory_cap: float) -> None:
        super().__init__(path, memory_cap)
        sheets = {title: rows for title, rows in self._sheets().items() if rows}
        tables = [title for title, rows in sheets.items() if sum(sum(map(bool, row)) > 1 for _, row in rows[:9]) > 1]
        chosen = [title for title in tables if TABLE_NAME.fullmatch(title)] or tables or list(sheets)
        if len(chosen) > 1:
            raise ValueError(f"Which of the sheets {chosen} in '{path}' is meant? Call it 'labels'.")
        rows = sheets[chosen[0]] if chosen else []
        margin = min((next(i for i, cell in enumerate(row) if cell) for _, row in rows), default=0)
        width = max((len(row) for _, row in rows), default=0)
        rows = [(line, (row + [""] * width)[margin:width]) for line, row in rows]
        self.find_header(rows[:HEAD_ROWS])
        self._rows = [(line, row) for line, row in rows if line > self.header_line]

    def _sheets(self) -> dict[str, list[tuple[int, list[str]]]]:
        extras.require("Reading .xlsx files", "formats", "openpyxl")
        import openpyxl

        sheets: dict[str, list[tuple[int, list[str]]]] = {}
        try:
            limits.check_archive(self.path, self.memory_cap / limits.GB / 10)
            with self.path.open("rb") as file:
                book, cells = openpyxl.load_workbook(file, read_only=True, data_only=True), 0
                for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                    sheet.reset_dimensions()
                    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
                        if (cells := cells + len(row) + 1) > _MOST_CELLS:
                            raise ValueError(f"it has more than {_MOST_CELLS:,} cells. Save it as CSV")
                        if any(texts := ["" if cell is None else clean(str(cell)) for cell in row]):
                            sheets.setdefault(sheet.title, []).append((line, texts))
        except Exception as error:  # a damaged workbook can raise anything
            raise ValueError(f"'{self.path}' cannot be read as a workbook: {error}") from error
        return sheets

    def _frames(self) -> Iterator[Any]:
        import polars as pl

        rows = [[cell or None for cell in row[: len(self.names)]] for _, row in self._rows]
        yield pl.DataFrame(rows, schema=dict.fromkeys(self.names, pl.String), orient="row")

    def _line_of(self, row: int) -> str:
        return f"row {self._rows[row][0]}"
