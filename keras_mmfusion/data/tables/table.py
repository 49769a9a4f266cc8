"""A table's columns as text or numbers, whatever its file's format. Polars holds and converts the cells."""

import copy
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_mmfusion.data import limits
from keras_mmfusion.data.names import positions
from keras_mmfusion.data.tables import headings

MISSING = frozenset(("", "nan", "na", "n/a", "#n/a", "null", "?"))
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
HEAD_ROWS = 60
_LONG = 10_000
_NUMBER = re.compile(r"[-+\u2212]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_STRAY = " \t\r\n\0\ufeff\u200b\u00a0"
NumberedRows = Sequence[tuple[int, list[str]]]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip(_STRAY))


class Table:
    """A format gives the header and the first rows on opening, and `_frames` when the rest is wanted.

    Attributes:
        names: Each column's name. Those in `unnamed` are made up.
        units: The units in a row under the header.
        head: The first cells of each column.
        header_line: The last line before the data.
    """

    commas_are_decimal = False

    def __init__(self, path: Path, memory_cap: float) -> None:
        self.path, self.memory_cap = path, memory_cap
        self.units: dict[str, str] = {}
        self.header_line = 0
        self._first_row = 0

    def _frames(self) -> Iterator[Any]:
        """The rows in pieces, as Polars frames of text or numbers with our names."""
        raise NotImplementedError

    def _line_of(self, row: int) -> str:
        return f"row {row + 1}"

    @cached_property
    def plain_numbers(self) -> np.ndarray | None:
        """The whole table, if it is small and holds nothing but numbers. That needs no frame."""
        return None

    def set_columns(self, names: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Takes the header, which may be empty, and the first rows of data."""
        ends = [max((i + 1 for i, cell in enumerate(row) if cell), default=0) for row in [names, *rows]]
        width = min(max(ends), len(names or rows[0]))
        given = list(names[:width]) or [""] * width
        for name in (name for name, count in Counter(given).items() if name and count > 1):
            raise ValueError(
                f"The header of '{self.path}', on line {self.header_line}, has two columns named {name!r}."
            )
        self.has_header = bool(names)
        self.names = [name or f"column {index + 1}" for index, name in enumerate(given)]
        self.unnamed = {ours for ours, name in zip(self.names, given, strict=True) if not name}
        self.head = {name: [row[i] for row in rows if i < len(row)] for i, name in enumerate(self.names)}

    def rename(self, names: Sequence[str]) -> None:
        """Before any row is read."""
        new = dict(zip(self.names, names, strict=True))
        self.units = {new[name]: unit for name, unit in self.units.items()}
        self.head = {new[name]: cells for name, cells in self.head.items()}
        self.names = list(names)

    def find_header(self, rows: NumberedRows) -> None:
        """The header is the fullest row of text above the numbers. A title may be above it, and units below."""
        rows = [(line, cells) for line, row in rows if any(cells := [clean(cell) for cell in row])]
        if not rows:
            raise ValueError(f"'{self.path}' is empty.")
        self.header_line, names = _header(rows, self.path)
        data = [(line, row) for line, row in rows if line > self.header_line]
        units = data[0][1] if names and _are_units([row for _, row in data]) else []
        self.set_columns(names, [row for _, row in data[bool(units) :]])
        if units:
            self.header_line, self.units = data[0][0], dict(zip(self.names, units, strict=False))

    @cached_property
    def frame(self) -> Any:
        import polars as pl

        frames, size = [], 0
        for frame in self._frames():
            frames.append(frame)
            size += frame.estimated_size()
            limits.check_memory(2 * size, self.memory_cap, f"'{self.path}', which has to be read whole,")
        if len({tuple(frame.dtypes) for frame in frames}) > 1:
            frames = [frame.cast(pl.String) for frame in frames]
        return pl.concat(frames) if frames else pl.DataFrame(schema=dict.fromkeys(self.names, pl.String))

    def pieces(self) -> Iterator[Self]:
        """The table in parts that fit in memory."""
        first_row = 0
        for frame in [self.frame] if "frame" in vars(self) else self._frames():
            yield self._with(frame, first_row)
            first_row += len(frame)

    def _with(self, frame: Any, first_row: int) -> Self:
        part = copy.copy(self)
        part.frame, part._first_row = frame, first_row
        part.plain_numbers = None
        vars(part).pop("filled", None)
        return part

    def rows(self, start: int, stop: int) -> Self:
        return self._with(self.frame[start:stop], self._first_row + start)

    def followed_by(self, other: "Table") -> Self:
        import polars as pl

        return self._with(pl.concat([self.frame, other.frame], how="vertical_relaxed"), self._first_row)

    def __len__(self) -> int:
        return len(self.frame if self.plain_numbers is None else self.plain_numbers)

    def __bool__(self) -> bool:
        return True

    @cached_property
    def filled(self) -> np.ndarray:
        """The rows that hold anything."""
        import polars as pl

        if self.plain_numbers is not None or any(x.dtype.is_numeric() and not x.null_count() for x in self.frame):
            return np.ones(len(self), bool)
        stripped = pl.all().cast(pl.String).str.strip_chars(_STRAY).fill_null("")
        return self.frame.select(pl.any_horizontal(stripped != "")).to_series().to_numpy()

    def require(self, names: Sequence[str]) -> list[str]:
        """The names as this table spells them."""
        return [self.names[index] for index in positions(names, self.names, f"The header of '{self.path}'")]

    def place(self, row: int, name: str) -> str:
        return f"{self._line_of(self._first_row + int(row))}, column {name!r}, of '{self.path}'"

    def runs(self, name: str) -> tuple[np.ndarray, list[str]]:
        """The first row of each stretch of equal cells, and its text."""
        runs = self.frame[name].rle().struct.unnest()
        lengths = runs["len"].to_numpy().astype("int64")
        cells = runs["value"].to_list()
        spelled = {cell: _as_text(cell) for cell in set(cells)}
        return np.cumsum(lengths) - lengths, [spelled[cell] for cell in cells]

    def texts(self, name: str, required: bool = False) -> list[str]:
        """The cells of the rows that hold anything."""
        cells = [_as_text(cell) for cell in self.frame[name].filter(self.filled).to_list()]
        if required and "" in cells:
            raise ValueError(f"There is no value in {self.place(np.flatnonzero(self.filled)[cells.index('')], name)}.")
        return cells

    def is_numeric(self, name: str) -> bool:
        """Whether it starts with mostly numbers, so that any other cell is a slip. An empty column does."""
        cells = [cell.lower() for cell in self.head[name] if cell.lower() not in MISSING]
        if not cells and not self.frame[name].dtype.is_numeric():
            cells = [cell.lower() for cell in self.frame[name].drop_nulls()[:HEAD_ROWS] if cell.strip()]
        figures = sum(is_number(cell) or bool(re.fullmatch(r"[-+(]?\d[\d.,\s']*[)%]?", cell)) for cell in cells)
        dates = any(re.match(r"\d\d?\.\d\d?\.\d{4}|\d{4}\.\d\d\.\d\d|20\d\d[01]\d[0-3]\d{7}$", cell) for cell in cells)
        return (2 * figures >= len(cells) and not dates) or set(cells) <= TRUTHS.keys() | MISSING

    def numbers(self, names: Sequence[str], dtype: str = "float64") -> np.ndarray:
        """The columns as [rows, columns]. A missing value is NaN."""
        import polars as pl

        if self.plain_numbers is not None:
            index_of = {name: index for index, name in enumerate(self.names)}
            return self.plain_numbers.take([index_of[name] for name in names], axis=1).astype(dtype)
        cells = self.frame[list(names)]
        values = cells.cast(pl.Float64, strict=False)
        if values.null_count().row(0) != cells.null_count().row(0):
            values = self._typed_numbers(cells)
        if len(values) < _LONG:
            return values.to_numpy(order="c").astype(dtype, copy=False)
        found = np.empty(values.shape, dtype)
        for index, column in enumerate(values):
            row = 0
            for chunk in column.get_chunks():  # without a copy in between
                found[row : (row := row + len(chunk)), index] = chunk.to_numpy()
        return found

    def _typed_numbers(self, cells: Any) -> Any:
        """As people type them: with stray spaces, decimal commas, and words for missing or true."""
        import polars as pl

        meanings = {**dict.fromkeys(MISSING), **TRUTHS}
        cells = cells.select(pl.all().cast(pl.String).str.strip_chars(_STRAY))
        plain = pl.all().str.to_lowercase().replace(meanings).str.replace_many([",", "\u2212"], [".", "-"])
        values = cells.select(plain.cast(pl.Float64, strict=False))

        def first(flags: Any) -> str | None:
            flags = cells.select(flags.fill_null(False)).to_numpy()
            row, column = np.unravel_index(flags.argmax(), flags.shape)
            return (
                f"{cells[int(row), int(column)]!r} in {self.place(row, cells.columns[column])}" if flags.any() else None
            )

        if slip := first(plain.is_not_null() & plain.cast(pl.Float64, strict=False).is_null()):
            raise ValueError(f"{slip} is not a plain number.")
        if comma := first(has_comma := pl.all().str.contains(",")):
            thousands = pl.all().str.contains(r"^[-+\u2212]?[1-9]\d{0,2},\d{3}$")
            if first(pl.all().str.contains(r"\.")) or not (self.commas_are_decimal or first(has_comma & ~thousands)):
                raise ValueError(
                    f"The comma of {comma} may mark decimals or thousands. Save the numbers with decimal points only."
                )
        return values


class FrameTable(Table):
    """A table whose columns are in memory and have types."""

    def __init__(self, path: Path, memory_cap: float, frame: Any) -> None:
        import polars as pl

        super().__init__(path, memory_cap)
        self.units = {name: "s" for name, kind in frame.schema.items() if kind == pl.Duration}
        self._whole = self._plain(frame)
        self.set_columns(frame.columns, [list(map(_as_text, row)) for row in self._whole.head(HEAD_ROWS).rows()])

    def _plain(self, frame: Any) -> Any:
        import polars as pl

        columns = []
        for column in frame:
            if column.dtype.is_nested() or column.dtype == pl.Binary:
                raise ValueError(f"The column {column.name!r} of '{self.path}' holds {column.dtype}, not plain values.")
            if column.dtype == pl.Duration:
                column = column.dt.total_microseconds() / 1e6
            elif column.dtype.is_float():
                column = column.fill_nan(None)
            columns.append(column if column.dtype.is_numeric() else column.cast(pl.String))
        return pl.DataFrame(columns)

    def _frames(self) -> Iterator[Any]:
        yield self._whole


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else repr(cell)
    return "" if cell is None else clean(str(cell))


def _header(rows: NumberedRows, path: Path) -> tuple[int, list[str]]:
    """The header's line and names; or 0 and none."""
    usual = statistics.median_low(sum(map(bool, row)) for _, row in rows[len(rows) // 2 :])
    candidates, block, previous = [], 0, 0
    for line, row in rows:
        block, previous = block + (line > previous + 1), line
        filled, known = sum(map(bool, row)), sum(bool(cell and headings.hint(cell)[0]) for cell in row[:50])
        if filled >= usual and (not known and any(map(is_number, row))):
            break
        if not all(is_number(cell) or cell.lower() in MISSING for cell in row):
            candidates.append(((known > 1 and filled >= usual, filled, bool(known), block, -line), line, row))
    if candidates:
        _, line, names = max(candidates)
        if sum(map(bool, names)) == 1 < usual - 1 and not headings.hint(max(names))[0]:
            raise ValueError(f"Line {line} of '{path}' is a title, but no header follows it.")
        return line, [names[0].lstrip("#% "), *names[1:]]
    # pandas numbers the columns of a bare array, and leaves its index column unnamed.
    line, row = rows[0]
    numbers = row[not row[0] :]
    fractions = any(not cell.lstrip("-").isdigit() for _, later in rows[1:] for cell in later)
    counted = numbers == list(map(str, range(len(numbers)))) and (not row[0] or (len(row) > 1 and fractions))
    return (line, row) if counted else (0, [])


def _are_units(rows: Sequence[list[str]]) -> bool:
    """Whether the first row has no number, and short words above columns of numbers."""
    if len(rows) < 2 or any(map(is_number, rows[0])):
        return False
    above = [cell for i, cell in enumerate(rows[0]) if all(i < len(row) and is_number(row[i]) for row in rows[1:3])]
    named = [cell for cell in above if cell.lower() not in MISSING]
    return bool(named) and all(len(cell) < 20 and not re.match(r"(\w+ )?[-+]?[\d.]+($| )", cell) for cell in named)
