"""Reads text with commas, semicolons, tabs or spaces between its cells."""

import re
from pathlib import Path

from keras_mmfusion.data.readers.registry import is_binary, register, start_of
from keras_mmfusion.data.tables.label_table import TABLE_NAME
from keras_mmfusion.data.tables.text_table import TextTable


def _matches(path: Path) -> bool:
    """A .txt file may as well be a note or a transcript, so most of its lines must have numbers as cells."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".dat", ".log") or not path.is_file() or is_binary(path):
        return False
    if path.suffix.lower() in (".csv", ".tsv") or TABLE_NAME.fullmatch(path.stem):
        return True
    lines = [re.split(rb"[\s,;|]+", line.strip()) for line in start_of(path, 2**14).splitlines() if line.strip()]
    numeric = [2 * sum(bool(re.fullmatch(rb"[-+\d.e:]*\d|nan", cell)) for cell in line) >= len(line) for line in lines]
    return 2 * sum(numeric) >= len(numeric) > 0


register("csv", "CSV", "table", _matches)(TextTable)
