"""Reads a table of sound or video files, transcripts and labels."""

import re
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from keras_mmfusion.data.names import brief, fold
from keras_mmfusion.data.options import Options, PathLike
from keras_mmfusion.data.readers.registry import open_table, table_format
from keras_mmfusion.data.source import RawSample, Source
from keras_mmfusion.data.tables import headings
from keras_mmfusion.data.tables.columns import having
from keras_mmfusion.data.tables.label_table import LabelTable
from keras_mmfusion.data.tables.table import Table

_FILE = ("file", "filename", "file_name", "path", "filepath", "file_path", "clip", "media", "recording", "id")
_SOUND_FILE = ("audio", "audio_file", "audio_path", "sound", "wav")
_VIDEO_FILE = ("video", "video_file", "video_path")
_TEXT = ("transcript", "transcription", "text", "raw_text", "sentence")
_SUFFIX = re.compile(r"\.(?!csv|tsv|txt|npy|arff|edf|mat|hea)(3gp|[a-z][a-z\d]{1,3})$", re.IGNORECASE)


class Row(NamedTuple):
    """A sample without its streams, and the files that hold them."""

    sample: RawSample
    sound: Path | None
    picture: Path | None
    span: tuple[float, float] | None


def is_media_table(path: PathLike) -> bool:
    return bool(table_format(Path(path))) and any(_columns(open_table(Path(path), Options())))


def _columns(table: Table) -> tuple[str | None, str | None, str | None]:
    """The columns of the sound files, the video files and the transcripts. The first two are often one."""

    def named(*wanted: str) -> list[str]:
        return [name for word in wanted for name in table.names if fold(name).replace("-", "_") == word]

    def files(*wanted: str) -> str | None:
        return next((name for name in named(*wanted) if any(map(_SUFFIX.search, table.texts(name)))), None)

    return files(*_SOUND_FILE, *_FILE, *_VIDEO_FILE), files(*_VIDEO_FILE, *_FILE), next(iter(named(*_TEXT)), None)


def read_media_table(path: Path, options: Options) -> tuple[list[Row], Source]:
    """The rows, and a source that has neither streams nor samples yet."""
    table = open_table(path, options)
    source = Source("table of clips and transcripts", takes=["label", "group", "roles", "time_unit"])
    sound, picture, text = columns = _columns(table)
    if not any(columns):
        found = f"its header is {brief(table.names)}" if table.has_header else "it has no header"
        raise ValueError(f"'{path}' needs a column 'file' of names such as clip.mp4, or 'transcript', but {found}.")
    labels = LabelTable(table, options, source)
    labels.roles |= {name: "transcript" if name == text else "file" for name in columns if name}
    timed = bool(sound and having(labels.roles, "start", "end"))
    if timed and not (having(labels.roles, "start") and having(labels.roles, "end", "duration")):
        raise ValueError(f"'{path}' needs both of the columns 'start' and 'end', or neither.")
    named = [table.texts(name) for name in (picture, sound) if name]
    files = [next(filter(None, cells), "") for cells in zip(*named, strict=True)] or [""] * labels.count
    own_ids = [name for name in headings.with_role(having(labels.roles, "id"), "id") if all(table.texts(name))]
    ids = next((cells for cells in map(table.texts, own_ids) if len(set(cells)) == len(cells)), None)
    segments = labels.segments(ids or [file or str(row) for row, file in enumerate(files)], (), timed)
    if options.labelled and segments[0].label is None:
        raise ValueError(
            f"'{path}' has no label column among {brief(table.names)}. To go without, pass labelled=False."
        )
    if ids is None and any(files):
        ids = [f"{s.recording}[{s.start:.10g}:{s.end:.10g}]" if timed else s.recording for s in segments]
    for name, count in Counter(ids or ()).most_common(1):
        if count > 1:
            raise ValueError(f"'{name}' is in {count} rows of '{path}'. If that is meant, add a column 'id'.")
    # Where no person is named, the parts of one recording still stay in one split.
    by_file = timed and len(set(files)) > 2
    groups = [s.group or (file if by_file else None) for s, file in zip(segments, files, strict=True)]
    texts = table.texts(text) if text else [None] * labels.count
    samples = [
        RawSample(ids[row] if ids else str(row), {}, segment.label, segment.split, groups[row], texts[row], str(path))
        for row, segment in enumerate(segments)
    ]
    spans = [(segment.start, segment.end) for segment in segments if timed]
    return [Row(*parts) for parts in zip_longest(samples, _paths(table, sound), _paths(table, picture), spans)], source


def _paths(table: Table, name: str | None) -> list[Path | None]:
    """Relative to the table. A table that was written on Windows has backslashes."""
    cells = table.texts(name) if name else []
    return [table.path.parent / cell.replace("\\", "/") if cell else None for cell in cells]
