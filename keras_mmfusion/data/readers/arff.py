"""Reads ARFF, which is CSV under a list of attributes. openSMILE writes it for -O, whatever the file's name."""

import mmap
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from keras_mmfusion.data.readers.registry import register, start_of
from keras_mmfusion.data.tables.table import HEAD_ROWS, clean
from keras_mmfusion.data.tables.text_table import TextTable


def _matches(path: Path) -> bool:
    opening = rb"(\xef\xbb\xbf)?(\s*%[^\r\n]*[\r\n])*\s*@relation"
    return path.suffix.lower() == ".arff" or bool(re.match(opening, start_of(path, 2**12), re.IGNORECASE))


@register("arff", "ARFF", "table", _matches)
class ArffTable(TextTable):
    delimiter = ","

    def _read_start(self, lines: Iterator[str]) -> list[str]:
        start = []
        for line in lines:
            start.append(line)
            if line.strip().lower().startswith("@data"):
                self.header_line = len(start)
                return start + list(islice(lines, HEAD_ROWS))
        raise ValueError(f"'{self.path}' is ARFF with no @data line. Is it truncated?")

    def _read_header(self) -> None:
        pattern = re.compile(r"""\s*@attribute\s+(?:'(.*?)'|"(.*?)"|(\S+))\s*(\w*)""", re.IGNORECASE)
        attributes = [found for line in self._start[: self.header_line] if (found := pattern.match(line))]
        rows = [list(map(clean, row)) for _, row in self._records(self._start[self.header_line :], self.header_line)]
        is_sparse = bool(rows) and rows[0][0].startswith("{")
        if not attributes or is_sparse or any(found[4].lower() == "relational" for found in attributes):
            raise ValueError(f"'{self.path}' is not ARFF with plain attributes. For a UEA set, give its .ts files.")
        self.set_columns([found[1] or found[2] or found[3] for found in attributes], rows)

    def _regular(self, whole: mmap.mmap, start: int, stop: int) -> Any:
        return None if whole.find(b"%", start, stop) >= 0 else super()._regular(whole, start, stop)

    def _records(self, lines: Iterable[str], skipped: int) -> Iterator[tuple[int, list[str]]]:
        return super()._records(("" if line.lstrip().startswith("%") else line for line in lines), skipped)
