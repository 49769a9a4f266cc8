"""Reads a label table, and a .csv or .npy file for each sample (or recording) and stream."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from keras_mmfusion.data.names import brief, fold
from keras_mmfusion.data.readers import headings
from keras_mmfusion.data.readers.label_table import id_key, label_columns, read_groups, read_labels, remaining_columns
from keras_mmfusion.data.readers.step_files import SUFFIXES, read_recordings, read_steps
from keras_mmfusion.data.readers.table import Table
from keras_mmfusion.data.recordings import TIMED_OPTIONS, Segment, by_recording, cut
from keras_mmfusion.data.source import TARGET, Findings, Options, RawSample, RawStream, Source
from keras_mmfusion.data.storage import is_saved

_MEDIA_SUFFIX = re.compile(r"\.(csv|tsv|npy|arff|wav|flac|mp3|m4a|ogg|mp4|avi|mov|mkv|webm|txt)$", re.IGNORECASE)
# The name of the only recording, where each stream is one file.
_ONLY = "recording"


def visible(folder: Path) -> list[Path]:
    """A folder's entries, less those that systems and spreadsheets leave there."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$", "__MACOSX")))


def stream_files(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.lower() in SUFFIXES and path.is_file()]


def _bare(name: str) -> str:
    """An id that is written as a file's name or path, without its folder and suffix."""
    return _MEDIA_SUFFIX.sub("", PureWindowsPath(name).name) if _MEDIA_SUFFIX.search(name) else name


class _Files:
    """Where each stream of each id is: `<stream>/<id>`, `<id>/<stream>`, `<id>_<stream>`, or rows of `<stream>`."""

    def __init__(
        self, folder: Path, table: Path | None, ids: Collection[str], options: Options, notes: Findings
    ) -> None:
        self.options, self.notes = options, notes
        self.places: dict[str, dict[str, Path | RawStream]] = defaultdict(dict)
        keys = {id_key(_bare(name)) for name in ids}
        expected = set(options.streams or ())
        nested = [path for sub in visible(folder) if sub.is_dir() and not is_saved(sub) for path in stream_files(sub)]
        by_id = any(id_key(path.parent.name) in keys or path.stem in expected for path in nested)
        by_id = by_id and not any(id_key(path.stem) in keys or path.parent.name in expected for path in nested)
        for path in nested:
            own_name = path.stem.removesuffix(f"_{path.parent.name}")
            self._add(*((path.stem, path.parent.name) if by_id else (path.parent.name, own_name)), path)
        beside = [path for path in stream_files(folder) if path != table and path != Path(str(options.split))]
        if nested and (unused := [path.name for path in beside if path.stem not in expected]):
            notes.say(f"The files {brief(unused)} beside the stream folders are not read. `streams` can name them.")
            beside = [path for path in beside if path.stem in expected]
        for path in beside:
            cuts = [(path.stem[: mark.start()], path.stem[mark.end() :]) for mark in re.finditer("[_.-]", path.stem)]
            if known := [(name, stream) for name, stream in cuts if id_key(name) in keys or stream in expected]:
                self._add(known[-1][1], known[-1][0], path)
            elif self._wanted(path.stem):
                self._add_whole(path)
        names = {name for places in self.places.values() for name in places}
        # Letter case and leading zeros are ignored, unless they tell one stream's files apart.
        clash = any(len(set(map(id_key, places))) < len(places) for places in self.places.values())
        self.key = str if clash else id_key
        self.names = {self.key(name): name for name in sorted(names)}
        self.places = {s: {self.key(name): place for name, place in own.items()} for s, own in self.places.items()}

    def _wanted(self, stream: str) -> bool:
        return self.options.wants(stream) or self.is_target(stream)

    def is_target(self, stream: str) -> bool:
        return self.options.per_step and fold(stream) in (
            list(map(fold, self.options.label_columns)) or (*headings.LABEL, "targets")
        )

    def _add(self, stream: str, name: str, place: Path | RawStream) -> None:
        stream, name = (unicodedata.normalize("NFC", text.strip()) for text in (stream, name))
        if self._wanted(stream) and (other := self.places[stream].setdefault(name, place)) is not place:
            files = [str(getattr(found, "file", found)) for found in (other, place)]
            raise ValueError(f"The id '{name}' occurs 2 times in stream {stream!r}: {files}.")

    def _add_whole(self, path: Path) -> None:
        if path.suffix.lower() == ".npy":
            raise ValueError(
                f"'{path}' names no sample. Put it in '<stream>/<id>.npy', or name it '<id>_<stream>.npy'."
            )
        keys = (*headings.RECORDING, *headings.ID, *headings.GROUP)
        found = read_recordings(Table(path), self.notes, (self.options.columns or {}).get(path.stem), keys)
        for name, steps in found.items():
            self._add(path.stem, _bare(name or _ONLY), steps)

    def resolve(self, name: str) -> str | None:
        """The id as its files spell it."""
        return self.names.get(self.key(name), self.names.get(self.key(_bare(name))))

    def read(self, name: str) -> dict[str, RawStream]:
        found = {}
        for stream, places in self.places.items():
            place = places.get(self.key(name))
            if place is not None and (self.options.labelled or not self.is_target(stream)):
                patterns = (self.options.columns or {}).get(stream)
                steps = place if isinstance(place, RawStream) else read_steps(place, self.notes, patterns)
                found[TARGET if self.is_target(stream) else stream] = steps
        return found


def read_own_files(folder: Path, table: Table | None, options: Options, only_listed: bool) -> Source:
    """With `only_listed`, files that the table does not list are left out. Otherwise they lack a label."""
    source = Source("label table and stream files", [], (), takes=[*TIMED_OPTIONS, "label", "group", "columns"])
    keys = [] if table is None else _key_columns(table)
    ids = [name for column in keys for name in table.texts(column)] if table else []
    files = _Files(folder, table.path if table else None, ids, options, source.notes)
    source.streams = sorted(stream for stream in files.places if not files.is_target(stream))
    if not source.streams:
        raise ValueError(
            f"'{folder}' holds no streams: expected files such as '<stream>/<id>.csv' or '.npy'. "
            "From sound, video or transcripts, `mmfusion extract` makes a dataset."
        )
    for option, names in (("columns", options.columns or ()), ("align_to", filter(None, [options.align_to]))):
        for name in (name for name in names if name not in files.places):
            raise ValueError(f"`{option}` names {name!r}, but the streams are {source.streams}.")
    segments = _segments(table, keys, files, options, source) if table else []
    listed = {segment.recording for segment in segments}
    unlisted = [name for name in files.names.values() if name not in listed]
    if only_listed:
        source.notes.count("Samples that have files but are not in the table, left out", len(unlisted))
    elif unlisted and table and options.labelled:
        raise ValueError(
            f"There are stream files for {brief(unlisted)}, but no label in '{table.path}'. "
            "To use only the samples that the table lists, give its path in place of the folder's."
        )
    else:
        split, grouped = ("test" if segments[0].split else None, segments[0].group) if segments else (None, None)
        segments += [Segment(name, split=split, group=grouped and name, id=name) for name in unlisted]

    def samples() -> Iterator[RawSample]:
        for name, own in by_recording(segments).items():
            yield from cut(files.read(name), own, options, source.notes)

    source.samples, source.aligned = samples(), options.align_to is not None
    source.zeros_are_readings = bool(options.window)
    return source


def _key_columns(table: Table) -> list[int]:
    """The columns that may name the files, the likeliest first."""
    keys = [
        column for name in (*headings.ID, *headings.RECORDING, *headings.GROUP) for column in table.find_all([name])
    ]
    keys += [0] if table.has_header and not table.names[0] and table.find(headings.ID) is None else []
    if not keys and table.find(headings.START) is None:
        found = f"its header is {brief(table.names)}" if table.has_header else "it has no header"
        raise ValueError(f"'{table.path}' needs a column 'id' that names each sample's files, but {found}.")
    return keys


def _segments(table: Table, keys: Sequence[int], files: _Files, options: Options, source: Source) -> list[Segment]:
    if not table.head:
        raise ValueError(f"'{table.path}' has a header but no rows.")
    key, recordings = _recordings(table, keys, files)
    start, end = table.find(headings.START), table.find(headings.END)
    named = table.find(headings.ID)
    # Times beside a clip's own id say where it was cut from, if the table also names its recording.
    timed = start is not None and end is not None and not (key == named and table.find(headings.RECORDING) is not None)
    spans = np.tile([-np.inf, np.inf], (len(recordings), 1))
    if start is not None and end is not None and timed:
        spans = np.stack([table.times(start), table.times(end)], axis=1)
    ids = [] if timed else recordings
    if timed and named not in (None, key):
        ids = table.texts(named or 0, required=True)

    columns = label_columns(table, options) if options.labelled and not options.per_step else []
    groups, group = read_groups(table, options, columns)
    if groups is None and (recording := table.find(headings.RECORDING)) not in (None, key):
        groups = table.texts(recording or 0, required=True)
    elif groups is None and timed and not options.window and len(set(recordings)) > 2:
        groups = recordings
    labels: Sequence[object] = ()
    if options.labelled and not options.per_step:
        if not (columns := columns or remaining_columns(table, [key, group], source)):
            source.notes.say(f"'{table.path}' has no label column among {brief(table.names)}.")
        else:
            labels = read_labels(table, columns, options, source, recordings)
    split = table.find(headings.SPLIT)
    splits = [] if split is None else [cell or "test" for cell in table.texts(split, required=options.labelled)]
    rows: Iterator[Any] = zip_longest(recordings, *spans.T.tolist(), labels, splits, groups or (), ids)
    return [Segment(*row)._replace(file=str(table.path)) for row in rows]


def _recordings(table: Table, keys: Sequence[int], files: _Files) -> tuple[int | None, list[str]]:
    """The column that names the files, and each row's name as they spell it."""
    if list(files.names.values()) == [_ONLY]:
        if table.find(headings.START) is None:
            raise ValueError(f"The stream files have no 'id' column, so '{table.path}' needs 'start' and 'end'.")
        return None, [_ONLY] * sum(1 for _ in table.rows())
    if not keys:
        raise ValueError(
            f"'{table.path}' needs a column 'recording' to tell {brief(list(files.names.values()))} apart."
        )
    # A recording's name wins over an interval's own id, unless only the id names files.
    if table.find(headings.START) is not None:
        keys = sorted(keys, key=lambda column: column not in table.find_all(headings.RECORDING))
    key = next((column for column in keys if any(map(files.resolve, table.texts(column)))), keys[0])
    cells = table.texts(key, required=True)
    names = [files.resolve(cell) for cell in cells]
    if None in names:
        row = names.index(None)
        raise ValueError(
            f"Sample '{cells[row]}', in {table.place(row, key)}, has no file in any of the streams "
            f"{list(files.places)}. There are files for {brief(list(files.names.values()), 4)}."
        )
    return key, [name for name in names if name]
