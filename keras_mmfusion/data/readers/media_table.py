"""Reads a table of sound or video files, transcripts and labels."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from keras_mmfusion.data.names import brief
from keras_mmfusion.data.readers import headings
from keras_mmfusion.data.readers.label_table import label_columns, read_groups, read_labels, remaining_columns
from keras_mmfusion.data.readers.table import SUFFIXES, Table
from keras_mmfusion.data.source import Options, PathLike, RawSample, Source

_SUFFIX = re.compile(r"\.(?!csv|tsv|npy|arff)(3gp|[a-z][a-z\d]{1,3})$", re.IGNORECASE)


class Row(NamedTuple):
    """A sample without its streams, and the files that hold them."""

    sample: RawSample
    sound: Path | None
    picture: Path | None
    span: tuple[float, float] | None


def is_media_table(path: PathLike) -> bool:
    return Path(path).suffix.lower() in SUFFIXES and Path(path).is_file() and _names_media(Table(Path(path)))


def _names_media(table: Table) -> bool:
    return any(column is not None for column in _columns(table))


def _columns(table: Table) -> tuple[int | None, int | None, int | None]:
    """The columns of the sound files, the video files and the transcripts. The first two are often one."""

    def files(*names: str) -> int | None:
        found = (column for name in names for column in table.find_all([name]))
        return next((column for column in found if any(map(_SUFFIX.search, table.texts(column)))), None)

    sound = files(*headings.SOUND_FILE, *headings.FILE, *headings.VIDEO_FILE)
    return sound, files(*headings.VIDEO_FILE, *headings.FILE), table.find(headings.TEXT)


def read_media_table(path: Path, options: Options) -> tuple[list[Row], Source]:
    """The rows, and a source that has neither streams nor samples yet."""
    table, source = Table(path), Source("table of clips and transcripts", [], (), takes=["label", "group"])
    if not _names_media(table):
        found = f"its header is {brief(table.names)}" if table.has_header else "it has no header"
        raise ValueError(f"'{path}' needs a column 'file' of names such as clip.mp4, or 'transcript', but {found}.")
    if not table.head:
        raise ValueError(f"'{path}' has a header but no rows.")
    sound, picture, text = used = _columns(table)
    spans = _spans(table) if sound is not None else []
    ids = _ids(table, used, spans)
    columns = label_columns(table, options) if options.labelled else []
    groups, group = read_groups(table, options, columns)
    if groups is None:
        groups = _recordings(table, sound if picture is None else picture, used, bool(spans))
    labels: Sequence[object] = ()
    if options.labelled:
        if not (columns := columns or remaining_columns(table, [*used, group], source)):
            raise ValueError(
                f"'{path}' has no label column among {brief(table.names)}. To go without, pass labelled=False."
            )
        labels = read_labels(table, columns, options, source, ids)
    split = table.find(headings.SPLIT)
    splits = [] if split is None else [cell or "test" for cell in table.texts(split, required=options.labelled)]
    texts = [] if text is None else table.texts(text)
    samples = [
        RawSample(name, {}, label, part, person, words, str(path))
        for name, label, part, person, words in zip_longest(ids, labels, splits, groups or (), texts)
    ]
    return [Row(*parts) for parts in zip_longest(samples, _paths(table, sound), _paths(table, picture), spans)], source


def _paths(table: Table, column: int | None) -> list[Path | None]:
    """Relative to the table. A table that was written on Windows has backslashes."""
    cells = [] if column is None else table.texts(column)
    return [table.path.parent / cell.replace("\\", "/") if cell else None for cell in cells]


def _spans(table: Table) -> list[tuple[float, float]]:
    start, end = table.find(headings.START), table.find(headings.END)
    if start is None or end is None:
        if start is not None or end is not None:
            raise ValueError(f"'{table.path}' needs both of the columns 'start' and 'end', or neither.")
        return []
    return list(zip(table.times(start).tolist(), table.times(end).tolist(), strict=True))


def _ids(table: Table, used: Sequence[int | None], spans: list[tuple[float, float]]) -> list[str]:
    """The first id column that tells the rows apart; or else the file and the span; or else the row's number."""
    for column in (column for name in headings.ID for column in table.find_all([name]) if column not in used):
        if len(set(cells := table.texts(column))) == len(cells) and all(cells):
            return cells
    columns = [table.texts(column) for column in (used[1], used[0], used[2]) if column is not None]
    files = [next(filter(None, cells), "") for cells in zip(*columns[: 2 - used[:2].count(None)], strict=True)]
    ids = [
        (f"{file}[{span[0]:.10g}:{span[1]:.10g}]" if span else file) if file else str(row)
        for row, (file, span, _) in enumerate(zip_longest(files, spans, columns[0]))
    ]
    for name, count in Counter(ids).most_common(1):
        if count > 1:
            raise ValueError(f"'{name}' is in {count} rows of '{table.path}'. If that is meant, add a column 'id'.")
    return ids


def _recordings(table: Table, files: int | None, used: Sequence[int | None], cut: bool) -> list[str] | None:
    """Where no person is named, the parts of one recording still stay in one split."""
    named = [column for column in table.find_all(headings.RECORDING) if column not in used]
    if named:
        return table.texts(named[0], required=True)
    return table.texts(files) if cut and files is not None and len(set(table.texts(files))) > 2 else None
