"""Opens a table of text, as programs, spreadsheets and people save it."""

import codecs
import csv
import io
import mmap
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.data.limits import MAX_LINE_BYTES
from keras_mmfusion.data.tables.table import HEAD_ROWS, Table, is_number

PIECE_BYTES = 2**26
_SMALL_BYTES = 2**22
# In a smaller file every column is read as text, so that ids such as 1.10 stay as they are.
_TYPED_FROM_BYTES = 2**18
_PLAIN_NUMBER = re.compile(r"(-?(0|[1-9]\d{0,12})([.,]\d+)?([eE][-+]?\d+)?)?")


class TextTable(Table):
    def __init__(self, path: Path, memory_cap: float) -> None:
        super().__init__(path, memory_cap)
        with self._lines() as lines:
            self._start = self._read_start(lines)
        self._read_header()

    def _read_start(self, lines: Iterator[str]) -> list[str]:
        start, filled = [], 0
        for line in islice(lines, 100 * HEAD_ROWS):
            start.append(line)
            if (filled := filled + bool(line.strip(" \t\r\n,;"))) >= HEAD_ROWS:
                break
        return start

    def _read_header(self) -> None:
        lines = [line for line in self._start if line.strip()]
        if not lines:
            raise ValueError(f"'{self.path}' is empty.")
        stated = re.fullmatch(r'\ufeff?"?sep=(.)"?[,;\t]*\r?\n?', lines[0])
        # Of the separators that fit equally well, the comma comes last: it may be a decimal mark.
        self.delimiter = max(
            (stated[1] if stated else "") + "\t;,| ", key=lambda delimiter: _evenness(lines, delimiter)
        )
        self.commas_are_decimal = self.delimiter == ";"
        skipped = self._start.index(lines[0]) + 1 if stated else 0
        self.find_header(list(self._records(self._start[skipped:], skipped)))
        self.header_line = max(self.header_line, skipped)

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        def lines() -> Iterator[str]:
            while line := file.readline(MAX_LINE_BYTES):
                if len(line) == MAX_LINE_BYTES:
                    raise ValueError(f"'{self.path}' has a line of more than {MAX_LINE_BYTES:,} characters.")
                yield line

        try:
            with self.path.open(encoding="utf-8", newline="") as file:
                yield lines()
        except UnicodeDecodeError as error:
            raise ValueError(f"'{self.path}' is not UTF-8 text ({error.reason}). Save it as 'CSV UTF-8'.") from error

    def _records(self, lines: Iterable[str], skipped: int) -> Iterator[tuple[int, list[str]]]:
        """The rows with their line numbers, less the blank lines."""
        lines = (line.lstrip("\ufeff") for line in lines)
        lines = (" ".join(line.split()) for line in lines) if self.delimiter == " " else lines
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        try:
            yield from (
                (skipped + reader.line_num, row) for row in reader if row[1:] or "".join(row).strip() or row == [""]
            )
        except csv.Error as error:
            raise ValueError(f"Line {skipped + reader.line_num} of '{self.path}' is not CSV: {error}") from error

    def _line_of(self, row: int) -> str:
        with self._lines() as lines:
            rows = self._records(islice(lines, self.header_line, None), self.header_line)
            return f"line {next(islice(rows, row, None), ('?',))[0]}"

    @cached_property
    def plain_numbers(self) -> np.ndarray | None:
        """A study has thousands of such files, and Polars takes longer to start on one than NumPy to read it."""
        if self.path.stat().st_size > _SMALL_BYTES or not self.head[self.names[0]]:
            return None
        delimiter = self.delimiter.strip(" ") or None
        with suppress(ValueError), self._lines() as lines:
            values = np.loadtxt(islice(lines, self.header_line, None), delimiter=delimiter, comments=None, ndmin=2)
            return values if values.shape[1] == len(self.names) else None
        return None

    def _frames(self) -> Iterator[Any]:
        size, line = self.path.stat().st_size, self.header_line
        start = sum(len(text.encode()) for text in self._start[: self.header_line])
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
            while start < size:
                stop = size if size <= 2 * PIECE_BYTES else whole.find(b"\n", start + PIECE_BYTES) + 1 or size
                quoted = stop < size and whole.find(b'"', start, stop) >= 0
                while quoted and stop < size and whole[start:stop].count(b'"') % 2:  # a cell goes on in the next line
                    stop = whole.find(b"\n", whole.find(b'"', stop)) + 1 or size
                if stop - start > 2 * PIECE_BYTES + MAX_LINE_BYTES:
                    raise ValueError(f"'{self.path}' has an unclosed quote, or too long a line, after line {line}.")
                frame = self._regular(whole, start, stop)
                yield self._irregular(whole[start:stop], line) if frame is None else frame
                line += whole[start:stop].count(b"\n") if quoted or frame is None else len(frame)
                start = stop
                if hasattr(whole, "madvise"):
                    whole.madvise(mmap.MADV_DONTNEED)

    def _regular(self, whole: mmap.mmap, start: int, stop: int) -> Any:
        """The rows between these bytes, if each line has the same number of cells."""
        import polars as pl

        separator, large = self.delimiter.encode(), len(whole) > _TYPED_FROM_BYTES
        first = whole[start : whole.find(b"\n", start) + 1 or stop]
        spare = [f"\0{index}" for index in range(first.count(separator) + 1 - len(self.names))]
        odd = b"\r" in first.rstrip() or first.startswith(codecs.BOM_UTF8) or (not large and whole.find(b' "') > 0)
        if odd or self.delimiter == " " or first.count(separator) + 1 < len(self.names):
            return None
        plain = [name for name, head in self.head.items() if large and all(map(_PLAIN_NUMBER.fullmatch, head))]
        numeric = [name for name in plain if any(self.head[name])]
        commas = self.commas_are_decimal and any("," in cell for name in numeric for cell in self.head[name])
        options: dict[str, Any] = {"has_header": False, "separator": self.delimiter, "decimal_comma": commas}
        if large and len(whole) <= 2 * PIECE_BYTES:  # Polars maps the file itself, which saves a copy
            options |= {"source": self.path.resolve(), "skip_lines": self.header_line, "glob": False}
        else:
            options["source"] = whole[start:stop]
        for floats in (numeric, []) if numeric else ([],):
            with suppress(pl.exceptions.PolarsError):
                schema = {name: pl.Float64 if name in floats else pl.String for name in (*self.names, *spare)}
                frame = pl.read_csv(schema=schema, **options)
                # Polars fills up a short line, and takes a blank one for a row.
                even = not frame[:, -1].null_count() or 0 < whole[start:stop].count(separator) == len(frame) * (
                    len(schema) - 1
                )
                return frame[self.names] if even and not any(frame[name].count() for name in spare) else None
        return None

    def _irregular(self, data: bytes, skipped: int) -> Any:
        """Line by line, so that a fault can be named."""
        import polars as pl

        try:
            lines, rows, width = io.StringIO(data.decode(), newline=""), [], len(self.names)
        except UnicodeDecodeError as error:
            raise ValueError(f"'{self.path}' is not UTF-8 text ({error.reason}). Save it as 'CSV UTF-8'.") from error
        for line, row in self._records(lines, skipped):
            if (len(row) < width and any(map(str.strip, row))) or any(map(str.strip, row[width:])):
                above = "the header" if self.has_header else "the first row"
                cause = "Is the file truncated?" if len(row) < width else "Is a name missing, or a separator astray?"
                raise ValueError(f"Line {line} of '{self.path}' has {len(row)} cells, but {above} has {width}. {cause}")
            rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
        return pl.DataFrame(rows, schema=dict.fromkeys(self.names, pl.String), orient="row")


def _evenness(lines: Sequence[str], delimiter: str) -> float:
    """How many lines the delimiter cuts into the usual number of cells, if that is more than one."""
    if delimiter == " " and not (delimiter in lines[-1].strip() and is_number(lines[-1].split()[0])):
        return 0
    lines = [re.sub(r'"[^"]*"', "", line) if '"' in line else line for line in lines]
    counts = [line.count(delimiter) if delimiter != " " else len(line.split()) - 1 for line in lines]
    usual = max(counts[::-1], key=counts.count)
    return counts.count(usual) if usual else 0.5 * (delimiter == ",")
