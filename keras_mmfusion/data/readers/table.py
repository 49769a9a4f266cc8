"""Reads a table of text, as programs, spreadsheets and people save it."""

import csv
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from keras_mmfusion.data.names import fold, positions
from keras_mmfusion.data.readers import headings

SUFFIXES = (".csv", ".tsv", ".arff")
MISSING = frozenset(("", "nan", "na", "n/a", "#n/a", "null", "?"))
_HEAD_LINES = 60
_CHUNK_CELLS = 2**16
_NUMBER = re.compile(r"[-+\u2212]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2},\d{3}")
_CLOCK = re.compile(r"(?:(\d+) days? )?(\d+):(\d\d):(\d\d(?:[.,]\d+)?)")
_UNITS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9}
_WITH_UNIT = re.compile(rf"(.+?)[_(\[/]+({'|'.join(_UNITS)})[)\]]?")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip().strip("\0\ufeff\u200b").strip())


def _heading(name: str) -> tuple[str, float]:
    """A column's name as `headings` has it, and its unit in seconds: "Time (ms)" is ("time", 0.001)."""
    found = _WITH_UNIT.fullmatch(key := fold(name).replace("-", "_"))
    is_time = found and found[1] in (*headings.TIME, *headings.START, *headings.END)
    return (found[1], _UNITS[found[2]]) if found and is_time else (key, 1.0)


class Table:
    """The header is found on opening, and the rows are read from the file on each request.

    Attributes:
        names: Each column's name, which is empty where it has none.
        head: The first rows of data.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = list(islice(filter(str.strip, self._lines()), _HEAD_LINES))
        if not lines:
            raise ValueError(f"'{path}' is empty.")
        # Of the separators that fit equally well, the comma comes last: it may be a decimal mark.
        self.delimiter = max("\t;, ", key=lambda delimiter: _evenness(lines, delimiter))
        self._header_line = 0
        self._texts: dict[int, list[str]] = {}
        names = self._arff_names() if lines[0].lower().startswith("@relation") else self._find_header()
        self.head = [[_clean(cell) for cell in row] for _, row in islice(self._records(), _HEAD_LINES)]
        self.has_header = bool(names)
        ends = [max((i + 1 for i, cell in enumerate(row) if cell), default=0) for row in [names, *self.head]]
        width = min(max(ends), len(names)) if names else min(max(ends), len(self.head[0]))
        self.names = names[:width] or [""] * width
        self._keys = [_heading(name)[0] for name in self.names]
        for name in (name for name, count in Counter(self.names).items() if name and count > 1):
            raise ValueError(f"The header of '{path}', on line {self._header_line}, has two columns named {name!r}.")

    def _lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                yield from file
        except UnicodeDecodeError as error:
            raise ValueError(f"'{self.path}' is not UTF-8 text ({error.reason}). Save it as 'CSV UTF-8'.") from error

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """The rows below the header that hold anything, with their line numbers."""
        skipped = self._header_line
        reader = csv.reader(islice(self._lines(), skipped, None), delimiter=self.delimiter, skipinitialspace=True)
        try:
            yield from ((skipped + reader.line_num, row) for row in reader if any(map(str.strip, row)))
        except csv.Error as error:
            raise ValueError(f"Line {skipped + reader.line_num} of '{self.path}' is not CSV: {error}") from error

    def _arff_names(self) -> list[str]:
        """openSMILE writes ARFF for -O, whatever the file's name."""
        names, self.delimiter = [], ","
        for number, line in enumerate(self._lines(), 1):
            if line.lower().startswith("@attribute"):
                names += line.split()[1:2]
            elif line.lower().startswith("@data"):
                self._header_line = number
                return names
        raise ValueError(f"'{self.path}' is ARFF with no @data line. Is it truncated?")

    def _find_header(self) -> list[str]:
        """The fullest row of text above the numbers. Whatever is above it is a title."""
        head = [(line, [_clean(cell) for cell in row]) for line, row in islice(self._records(), _HEAD_LINES)]
        if not head:
            raise ValueError(f"'{self.path}' is empty.")
        usual = statistics.median_low(sum(map(bool, row)) for _, row in head[len(head) // 2 :])
        candidates, block, previous = [], 0, 0
        for line, row in head:
            block, previous = block + (line > previous + 1), line
            filled = sum(map(bool, row))
            if filled >= usual and all(map(is_number, filter(None, row))):
                break
            known = sum(_heading(cell)[0] in headings.KNOWN for cell in row)
            if filled >= usual and not known and any(map(is_number, row)):
                break
            if not all(is_number(cell) or cell.lower() in MISSING for cell in row):
                candidates.append(((known > 1, filled, known, block, -line), line, row))
        if candidates:
            _, self._header_line, names = max(candidates)
            if sum(map(bool, names)) == 1 < usual - 1 and _heading(max(names))[0] not in headings.KNOWN:
                raise ValueError(f"Line {self._header_line} of '{self.path}' is a title, but no header follows it.")
            return [names[0].lstrip("# "), *names[1:]]
        # pandas numbers the columns of a bare array, and leaves its index column unnamed.
        line, row = head[0]
        numbers = row[not row[0] :]
        fractions = any(not cell.lstrip("-").isdigit() for _, later in head[1:] for cell in later)
        if numbers == list(map(str, range(len(numbers)))) and (not row[0] or (len(row) > 1 and fractions)):
            self._header_line = line
            return row
        return []

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self.names)
        for line, row in self._records():
            if len(row) < width or any(map(str.strip, row[width:])):
                above = f"the header, on line {self._header_line}," if self.has_header else "the first row"
                cause = "Is the file truncated?" if len(row) < width else "Is a name missing, or a separator astray?"
                raise ValueError(f"Line {line} of '{self.path}' has {len(row)} cells, but {above} has {width}. {cause}")
            yield line, row

    def find(self, names: Sequence[str]) -> int | None:
        """The column that has the first of these headings."""
        return next((self._keys.index(name) for name in names if name in self._keys), None)

    def find_all(self, names: Sequence[str]) -> list[int]:
        return [column for column, key in enumerate(self._keys) if key in names]

    def require(self, names: Sequence[str]) -> list[int]:
        return positions(names, self.names, f"The header of '{self.path}'").tolist()

    def is_blank(self, column: int) -> bool:
        return not self.names[column] and not any(row[column].strip() for _, row in self.rows())

    def is_remark(self, column: int) -> bool:
        """Whether the column starts with words, and no figures or truth values."""
        cells = {"".join(row[column : column + 1]).lower() for row in self.head} - MISSING
        return bool(cells) and not any(re.search(r"\d|^(true|false|yes|no|[-+]?inf.*|#.*)$", cell) for cell in cells)

    def place(self, row: int, column: int) -> str:
        line = next(islice(self.rows(), row, None))[0]
        return f"line {line}, column {self.names[column] or column + 1!r}, of '{self.path}'"

    def texts(self, column: int, required: bool = False) -> list[str]:
        if column not in self._texts:
            clean = cache(_clean)  # a long log repeats a few labels
            self._texts[column] = [clean(row[column]) for _, row in self.rows()]
        cells = self._texts[column]
        if required and "" in cells:
            raise ValueError(f"There is no value in {self.place(cells.index(''), column)}.")
        return cells

    def numbers(self, columns: Sequence[int], dtype: str = "float64") -> np.ndarray:
        """The columns as [rows, columns]. A missing value is NaN."""
        rows, chunks = self.rows(), [np.zeros((0, len(columns)), dtype)]
        size = max(1, _CHUNK_CELLS // len(self.names))
        while chunk := [[row[column] for column in columns] for _, row in islice(rows, size)]:
            try:
                chunks.append(np.array(chunk, dtype))
            except ValueError:
                return np.fromiter(self._typed_numbers(columns), dtype).reshape(-1, len(columns))
        return np.concatenate(chunks)

    def _typed_numbers(self, columns: Sequence[int]) -> Iterator[float]:
        """Cell by cell, for decimal commas and missing values."""
        point = comma = None
        unambiguous = self.delimiter == ";"
        for number, (_, row) in enumerate(self.rows()):
            for column in columns:
                cell = row[column].strip()
                if "," in cell:
                    comma, unambiguous = comma or (cell, number, column), unambiguous or not _THOUSANDS.fullmatch(cell)
                elif "." in cell:
                    point = point or (cell, number, column)
                try:
                    yield np.nan if cell.lower() in MISSING else float(cell.replace(",", ".").replace("\u2212", "-"))
                except ValueError:
                    raise ValueError(f"{cell!r} in {self.place(number, column)} is not a plain number.") from None
        if comma and (point or not unambiguous):
            raise ValueError(
                f"The comma of {comma[0]!r} in {self.place(*comma[1:])} may mark decimals or thousands"
                + (f", as the file also has {point[0]!r}" if point else "")
                + ". Save the numbers with decimal points only."
            )

    def times(self, column: int) -> np.ndarray:
        """Seconds, from numbers, clock times or ISO dates."""
        if not any(re.search(r"\d[-:]\d", "".join(row[column : column + 1])) for row in self.head):
            times = self.numbers([column])[:, 0] * _heading(self.names[column])[1]
        else:
            times = np.fromiter((_seconds(row[column].strip()) for _, row in self.rows()), "float64")
        for row in np.flatnonzero(~np.isfinite(times))[:1].tolist():
            raise ValueError(
                f"{self.texts(column)[row]!r} in {self.place(row, column)} is not a time: "
                "expected a number, 01:02:03.5, or 2024-12-31 01:02:03.5."
            )
        return times


def _seconds(cell: str) -> float:
    if clock := _CLOCK.fullmatch(cell):
        days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _evenness(lines: Sequence[str], delimiter: str) -> float:
    """How many lines the delimiter cuts into the usual number of cells, if that is more than one."""
    if delimiter == " " and not all(map(is_number, lines[-1].split())):
        return 0
    counts = [
        re.sub(r'"[^"]*"', "", line).count(delimiter) if delimiter != " " else len(line.split()) - 1 for line in lines
    ]
    usual = max(counts[::-1], key=counts.count)
    return counts.count(usual) if usual else 0.5 * (delimiter == ",")
