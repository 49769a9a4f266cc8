"""Reads recordings a part at a time, from files or from memory. Their labels are ignored."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.labels import is_blank
from keras_mmfusion.data.names import brief
from keras_mmfusion.data.options import SECONDS, Options
from keras_mmfusion.data.readers.layout import ONLY, Entry, bare, path_key
from keras_mmfusion.data.readers.npy import read_npy_stream
from keras_mmfusion.data.readers.registry import dataset_format, open_table, start_of
from keras_mmfusion.data.readers.study import find_study
from keras_mmfusion.data.source import RawStream, Recording, Source
from keras_mmfusion.data.streams import join_by_name, steps_with_values, to_numbers
from keras_mmfusion.data.tables.clocks import from_array
from keras_mmfusion.data.tables.step_tables import StepTables
from keras_mmfusion.data.tables.table import FrameTable, Table

Parts = Iterator[Recording]
# The column that stands in for a data frame's dates.
_SECONDS = "time (s)"
# How a saved timeline starts, which may lie beside its recording.
_OURS = b"recording,start,end,prediction,"


class PartReader(StepTables):
    """Reads the successive parts of one stream, or of one log of all streams.

    With `divide`, a column of people or ids, or a clock that starts again, divides a table into recordings.
    """

    def __init__(self, stream: str | None, divide: bool, options: Options, source: Source) -> None:
        super().__init__(replace(options, roles={_SECONDS: "time", **(options.roles or {})}), source)
        self.stream, self.divide = stream, divide
        self.restarts: Counter[str] = Counter()

    def from_file(self, entry: Entry, name: str) -> Parts:
        if entry.format:
            found = entry.format.read(entry.path, name, self)
            yield Recording(name, {self.stream or key: raw for key, raw in found.streams.items()})
        elif entry.path.suffix.lower() == ".npy":
            yield Recording(name, {self.stream or "signal": read_npy_stream(entry.path)})
        else:
            for piece in open_table(entry.path, self.options).pieces():
                yield from self._from_table(piece, name)

    def from_memory(self, data: Any) -> Parts:
        if hasattr(data, "columns"):
            yield from self._from_frame(data)
        else:
            yield Recording("", {str(self.stream): self._from_arrays(data)})

    def _from_table(self, table: Table, name: str) -> Parts:
        if table.filled.any():
            roles, streams = self.plan(table, self.stream, own_labels=True)
            if not streams:
                raise ValueError(
                    f"None of the columns {brief(table.names)} of '{table.path}' is named after one of the streams "
                    f"{list(self.options.streams or ())}. `columns` (--columns) says which they are."
                )
            for found in self._read(table, name, self.stream, roles, streams, True, self.divide, self.restarts):
                for raw in found.streams.values():
                    self._keep_unit(raw)
                yield found

    def _from_frame(self, frame: Any) -> Parts:
        place, dates = f"the data frame of {self.stream!r}" if self.stream else "the data frame", None
        if hasattr(frame, "index"):
            frame, column = _to_polars(frame)
            if column is not None:
                dates = from_array(column, self.options, self.stream, place)
                frame = frame.drop(_SECONDS, strict=False)
                frame = frame.with_columns(**{_SECONDS: dates.seconds}).select(_SECONDS, *frame.columns)
        if not len(frame):
            return
        for found in self._from_table(FrameTable(Path(place), np.inf, frame), ""):
            clock: dict[str, Any] = {"clock": dates.clock, "notation": dates.notation} if dates else {}
            yield found._replace(streams={name: raw._replace(**clock) for name, raw in found.streams.items()})

    def _from_arrays(self, data: Any) -> RawStream:
        assert self.options.like and self.stream
        place, spec = f"Stream {self.stream!r}", self.options.like
        times, steps = data if isinstance(data, tuple) and len(data) == 2 else (None, data)
        (steps,) = join_by_name({self.stream: [steps]}, spec.feature_names)[0][self.stream]
        values, width = to_numbers(place, steps), spec.streams[self.stream]
        are_images = values.shape[-3:] == spec.frames.get(self.stream)
        if are_images or (values.ndim < 2 and (width == 1 or values.size in (0, width))):
            values = values.reshape(-1, width)
        if values.shape[1:] != (width,):
            raise ValueError(f"{place} must have shape [steps, {width}], but has {values.shape}.")
        # A copy, since a live source may fill the same array again.
        raw = RawStream(values.copy(), steps_with_values(values))
        if times is None or not len(values):
            return raw
        found = from_array(times if np.ndim(times) else [times], self.options, self.stream, place)
        if found.seconds.shape != (len(values),) or not np.isfinite(found.seconds).all():
            raise ValueError(f"{place} needs a finite time for each of its {len(values)} steps.")
        return self._keep_unit(raw._replace(times=found.seconds.copy(), clock=found.clock, notation=found.notation))

    def _keep_unit(self, raw: RawStream) -> RawStream:
        """The first part settles the unit. A later one, taken alone, could be mistaken for a spreadsheet's dates."""
        if raw.notation and raw.notation.unit in SECONDS and raw.notation.unit != self.options.time_unit:
            self.options = replace(self.options, time_unit=raw.notation.unit)
        return raw


def _to_polars(frame: Any) -> tuple[Any, Any]:
    """A pandas frame without its dates or durations, and the finest column of those, if there is one."""
    import polars as pl

    if frame.index.dtype.kind in "Mmf" or any(frame.index.names):
        frame = frame.reset_index(names=[name or "time" for name in frame.index.names], allow_duplicates=True)
    columns, clocks = {}, []
    for name, column in frame.items():
        if column.dtype.kind in "Mm":
            clocks.append(column)
        elif column.dtype.kind in "biuf":
            columns[str(name)] = column.to_numpy("float64", na_value=np.nan) if column.hasnans else column.to_numpy()
        else:
            columns[str(name)] = ["" if is_blank(cell) else str(cell) for cell in column]
    return pl.DataFrame(columns), max(clocks, key=lambda own: own.head(1000).nunique(), default=None)


def in_memory(data: Any, options: Options) -> dict[str | None, Any]:
    """Each stream's data; or, under None, a data frame of all streams."""
    assert options.like
    if hasattr(data, "columns"):
        return {None: data}
    if not isinstance(data, Mapping):
        raise ValueError(
            f"Give a data frame, or a dict with the streams {list(options.like.streams)}, not a {type(data).__name__}."
        )
    for name in data:
        checks.one_of("a stream's name", name, options.like.streams)
    return {name: own for name, own in data.items() if own is not None}


def recordings_in(data: Any, options: Options, source: Source) -> Iterator[list[Parts]]:
    """Groups of readers. Those in a group hold different streams of the same recordings."""
    if not isinstance(data, str | os.PathLike):
        given = in_memory(data, options).items()
        yield [_named(PartReader(stream, True, options, source).from_memory(own), ONLY) for stream, own in given]
        return
    if not (path := Path(data)).exists():
        raise FileNotFoundError(f"'{path}' does not exist.")
    if found := dataset_format(path, options):
        raise ValueError(f"'{path}' holds samples that are cut already ({found.title}). `mmf.predict` takes those.")
    groups = defaultdict(list)
    for entry in _wanted(find_study(path, options, source)[0], options, source):
        groups[entry.recording and (path_key(entry.recording) if entry.stream else entry.recording)].append(entry)
    for entries in groups.values():
        name = entries[0].recording
        readers = [PartReader(entry.stream, not name or len(entries) == 1, options, source) for entry in entries]
        parts = [reader.from_file(entry, name or "") for reader, entry in zip(readers, entries, strict=True)]
        yield parts if name else [_named(own, bare(path.resolve().name)) for own in parts]


def _wanted(entries: list[Entry], options: Options, source: Source) -> list[Entry]:
    """Beside the files of the model's streams, any other table is another sensor's, and not a log of them all."""
    entries = [entry for entry in entries if start_of(entry.path, len(_OURS)) != _OURS]
    if ours := [entry for entry in entries if entry.stream and options.wants(entry.stream)]:
        if others := [entry.path.name for entry in entries if entry.stream is None]:
            source.notes.say(f"The files {brief(others, 3)} are not named after a stream, and are not read.")
        return ours
    return [entry for entry in entries if entry.stream is None]


def _named(parts: Parts, usual: str) -> Parts:
    """Gives a name to the recordings whose rows give them none, or only a number."""
    return (part._replace(name=usual + part.name) if part.name[:1] in "#" else part for part in parts)
