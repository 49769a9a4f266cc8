"""Reads tables that have a row for each step: one stream's file, or a log of several with a label on each row."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from keras_mmfusion.data import limits
from keras_mmfusion.data.names import brief, fold, id_key, matching, say_which
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.source import TARGET, RawStream, Recording, Segment, Source
from keras_mmfusion.data.streams import steps_with_values
from keras_mmfusion.data.tables import clocks, headings
from keras_mmfusion.data.tables.columns import Roles, decide, having, tool_of
from keras_mmfusion.data.tables.table import MISSING, Table
from keras_mmfusion.data.timed_stream import EPSILON, in_order, spread_ties, usual_gap

Streams = Mapping[str, Sequence[str]]
Rows = np.ndarray | slice
_KEYS = ("group", "recording", "id", "split")
_MOST_STREAMS = 8


def streams_by_name(names: Sequence[str]) -> dict[str, list[str]]:
    """Streams by the start of the columns' names, as in acc_x and gyro_x. Columns that show none are "signal"."""
    found = defaultdict(list)
    for name in names:
        start = re.split(r"[\W_]|(?<=\w\w)[XYZ]$|(?<=acc|gyr|mag)[xyz]$|(?<=gyro)[xyz]$|\d*$", name)[0].lower()
        start = start[0] if re.fullmatch("[agmq][xyzw]", start) else start
        found["signal" if start in ("", "column", *headings.AXES) else start].append(name)
    lone = [start for start, own in found.items() if len(own) == 1 and start != "signal"]
    if len(lone) > 1 and (len(found) > _MOST_STREAMS or all(len(start) == 1 for start in lone)):
        found["signal"] += [found.pop(start)[0] for start in lone]
    return dict(found)


class StepTables:
    """Tables with the same columns are read by one decision, which goes into the reading."""

    def __init__(self, options: Options, source: Source) -> None:
        self.options, self.source = options, source
        self._decided: dict[tuple[str | None, frozenset[str]], tuple[Roles, Streams]] = {}
        self._people: dict[str, str] = {}
        self._remarks: dict[str, dict[str, str]] = defaultdict(dict)

    def plan(
        self, table: Table, stream: str | None, own_labels: bool, grouping: Streams | None = None
    ) -> tuple[Roles, Streams]:
        """Each column's role, and each stream's columns. With no `stream`, the columns' names tell the streams."""
        key = stream, frozenset(map(fold, table.names))
        if key not in self._decided:
            self._decided[key] = self._decide(table, stream, own_labels, grouping)
        roles, streams = self._decided[key]
        spelled = dict(zip(roles, table.require(list(roles)), strict=True))
        streams = {name: [spelled[column] for column in own] for name, own in streams.items()}
        return {spelled[name]: role for name, role in roles.items()}, streams

    def _decide(
        self, table: Table, stream: str | None, own_labels: bool, grouping: Streams | None
    ) -> tuple[Roles, Streams]:
        options = self.options
        trained = options.like.feature_names if options.like and table.has_header else {}
        chosen = {name: own for name, own in (trained | options.column_patterns).items() if stream in (None, name)}
        if stream is None and options.like and not options.columns:  # a sensor may be absent altogether
            present = set(map(fold, table.names))
            chosen = {name: own for name, own in chosen.items() if present & set(map(fold, own))} or chosen
        named = table.require([n for own in chosen.values() for n in own if "*" not in n or n in table.names])
        roles = decide(table, options, self.source.notes, own_labels, named)
        features = having(roles, "feature")
        if not features:
            raise ValueError(f"'{table.path}' has no feature columns: {brief(table.names)} only describe its rows.")
        streams: Streams
        if chosen:
            owner = f"The header of '{table.path}'"
            streams = {name: matching(patterns, features, table.names, owner) for name, patterns in chosen.items()}
        elif stream is not None or tool_of(table):
            streams = {stream or ("face" if tool_of(table) == "OpenFace" else "voice"): features}
        else:
            streams = grouping or streams_by_name(features)
            streams = {name: kept for name, own in streams.items() if (kept := [n for n in own if n in features])}
        streams = {name: own for name, own in streams.items() if options.wants(name) or stream is not None}
        if options.per_step and options.labelled and own_labels and having(roles, "label"):
            streams[TARGET] = having(roles, "label")
        described = {name: "unused" if role in ("feature", "label") else role for name, role in roles.items()}
        described |= dict.fromkeys(having(roles, "label") if own_labels else (), "label")
        described |= {column: f"stream {name}" for name, own in streams.items() if name != TARGET for column in own}
        self.source.reading.columns.setdefault(f"columns of {stream or 'the log'}", described)
        return roles, streams

    def recordings(
        self,
        table: Table,
        name: str,
        stream: str | None = None,
        own_labels: bool = False,
        divide: bool = False,
        grouping: Streams | None = None,
    ) -> Iterator[Recording]:
        """The table's recordings. With `divide` there is one for each person, id and run of the clock.

        A large log with its own labels comes in parts, which end between two windows.
        """
        restarts: Counter[str] = Counter()
        pieces = table.pieces() if own_labels and divide else iter([table])
        piece = next(pieces, table)
        if (divide or grouping) and not piece.filled.any():
            raise ValueError(f"'{table.path}' has a header but no rows.")
        roles, streams = self.plan(piece, stream, own_labels, grouping)
        for column in having(roles, "unused") if name else ():
            cells = set(table.head[column])
            if len(cells) == 1 and re.fullmatch(r"\D.*", cell := cells.pop()) and not clocks.is_time_text(cell):
                self._remarks[column][name] = cell
        for following in pieces:
            stop, resume = self._overlap(piece, roles)
            if stop:
                yield from self._read(piece.rows(0, stop), name, stream, roles, streams, own_labels, divide, restarts)
            piece = piece.rows(resume, len(piece)).followed_by(following)
            limits.check_memory(
                4 * piece.frame.estimated_size(), self.options.memory_cap, "One sample", "Give `window`."
            )
        yield from self._read(piece, name, stream, roles, streams, own_labels, divide, restarts)

    def check_remarks(self, labels: Mapping[str, object]) -> None:
        """Text that is the same throughout each file may name its person. `labels` has each file's first label."""
        for column, cells in self._remarks.items():
            distinct, pairs = set(cells.values()), {(cell, str(labels.get(name))) for name, cell in cells.items()}
            is_label = len(distinct) == len(pairs) == len({label for _, label in pairs})
            if 2 < len(distinct) < len(cells) and not is_label and column not in (self.options.roles or ()):
                raise ValueError(
                    f"The column {column!r} sorts the files into {brief(sorted(distinct), 4)}, which may be people "
                    "or labels. " + say_which(column, "group", "label", "unused")
                )

    def _overlap(self, piece: Table, roles: Roles) -> tuple[int, int]:
        """Where a part of a log ends, and the row from which the next goes on: its last stretch is unfinished."""
        keys = having(roles, *_KEYS, *(() if self.options.per_step else ("label",)))
        first = max((int(piece.runs(name)[0][-1]) for name in keys), default=0)
        tail = piece.rows(first, len(piece))
        if not (window := self.options.window):
            return first, first
        found = self._times(tail, roles, None)
        times = found.seconds if found else np.arange(len(tail)) / (self.options.for_stream("rate", None) or 1)
        times, hop = np.fmax.accumulate(times if times.ndim == 1 else times[:, 0]), self.options.hop or window
        if (count := (times[-1] - times[0] - 2 * window) // hop) < 1:
            return first, first
        stop, resume = np.searchsorted(times, times[0] + count * hop + np.array([window - hop, 0]) - EPSILON)
        return first + int(stop), first + int(resume)

    def _times(self, table: Table, roles: Roles, stream: str | None) -> clocks.Times | None:
        names = having(roles, "time")[:1] or having(roles, "start", "end")
        date = next(iter(having(roles, "date")), None)
        found = [clocks.read_times(table, name, self.options, stream, date) for name in names]
        if not found:
            return None
        described = self.source.reading.columns[f"columns of {stream or 'the log'}"]
        if described.get(names[0]) == "time":
            described[names[0]] = f"time ({found[0].meaning})"
        if len(found) == 2:
            return found[0]._replace(seconds=np.stack([found[0].seconds, np.fmax(*(x.seconds for x in found))], axis=1))
        return found[0]

    def _read(
        self,
        table: Table,
        name: str,
        stream: str | None,
        roles: Roles,
        streams: Streams,
        own_labels: bool,
        divide: bool,
        restarts: Counter[str],
    ) -> Iterator[Recording]:
        times = self._times(table, roles, stream)
        whole = {own: _stream(table, columns, times) for own, columns in streams.items()}
        labelled = own_labels and self.options.labelled and not self.options.per_step and having(roles, "label")
        labels = _codes(table, labelled[0]) if labelled else None
        if labelled and len(labelled) > 1:
            raise ValueError(f"A log has one label column, not {labelled}, unless the task is 'sequence_regression'.")
        for facts, rows in self._parts(table, roles, times is not None, divide):
            rows, real = _best_face(table, roles, rows, self.source)
            own_name = "/".join(filter(None, [name, *facts.values()])) if divide else name
            described = {roles[column]: cell for column, cell in reversed(facts.items())}
            for number, (part, moments) in enumerate(_in_time(table, roles, times, rows, divide and own_labels)):
                restarts[own_name] += number > 0
                self.source.notes.count("Times that a log's clock starts again, each as a new recording", number > 0)
                title = f"{own_name}#{restarts[own_name] + 1}" if restarts[own_name] else own_name
                found = {own: raw.rows(part)._replace(times=moments) for own, raw in whole.items()}
                if real is not None:
                    found = {n: x._replace(real=real[part] & (x.real is None or x.real)) for n, x in found.items()}
                split, group = described.get("split"), described.get("group")
                segment = Segment(title, split=split, group=group, id=title, file=str(table.path))
                if labels is None:
                    yield Recording(title, found, [segment])
                    continue
                if moments is None:
                    if self.options.window and not self.options.rate:
                        raise ValueError(f"'{table.path}' has no time column. Name one with `roles`, or give `rate`.")
                    rate = self.options.for_stream("rate", stream or next(iter(found))) or 1
                    moments = np.arange(len(labels[0][part])) / rate
                    clock = "seconds" if self.options.rate else None
                    found = {own: raw._replace(times=moments, clock=clock) for own, raw in found.items()}
                yield Recording(title, found, self._segments(segment, labels[0][part], labels[1], moments))

    def _parts(self, table: Table, roles: Roles, timed: bool, divide: bool) -> Iterator[tuple[dict[str, str], Rows]]:
        """The rows of each person, id and split, with those cells. With no clock, an empty row is a missing step."""
        rows: Rows = np.flatnonzero(table.filled) if timed and not table.filled.all() else slice(None)
        keys = {
            name: _codes(table, name, self._person if roles[name] == "group" else str) for name in having(roles, *_KEYS)
        }
        if not keys or not table.filled.any():
            yield {}, rows
            return
        # The work is done on stretches of rows with the same cells, which are few.
        changes = np.any(
            [own[1:] != own[:-1] for own in (table.filled, *(codes for codes, _ in keys.values()))], axis=0
        )
        edges = np.concatenate([[0], np.flatnonzero(changes) + 1, [len(table)]])
        firsts, stops = (own[table.filled[edges[:-1]]] for own in (edges[:-1], edges[1:]))
        for name, (codes, cells) in list(keys.items()):
            own = codes[firsts]
            if divide and "" in cells and (blank := own == cells.index("")).any():
                raise ValueError(f"There is no value in {table.place(firsts[blank.argmax()], name)}.")
            if not divide and (own != own[0]).any():
                if fold(name) in ("name", "file") or roles[name] == "recording":
                    raise ValueError(
                        f"'{table.path}' should hold one sample, but holds {brief(cells)}. Was it appended to?"
                    )
                del keys[name]
        parts = defaultdict(list)
        for first, stop in zip(firsts.tolist(), stops.tolist(), strict=True):
            parts[tuple(cells[codes[first]].strip("'") for codes, cells in keys.values())].append((first, stop))
        for key, stretches in parts.items():
            facts = dict(zip(keys, key, strict=True))
            if len(parts) == 1 or len(stretches) == 1:
                yield facts, rows if len(parts) == 1 else slice(*stretches[0])
            else:
                yield facts, np.concatenate([np.arange(*stretch) for stretch in stretches])

    def _person(self, cell: str) -> str:
        """As first spelled: "Ann" and "ann" are one person."""
        return self._people.setdefault(id_key(cell).rstrip("."), cell)

    def _segments(self, whole: Segment, codes: np.ndarray, cells: list[str], moments: np.ndarray) -> list[Segment]:
        """A segment for each run of rows with one label."""
        firsts = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))
        if len(firsts) > max(len(codes) / 2, 2):
            raise ValueError(
                f"The labels of '{whole.file}' are not one class for each stretch of time. "
                "For targets at every step, give the task 'sequence_regression'."
            )
        moments = moments if moments.ndim == 1 else moments[:, 0]
        stops, gap = np.append(firsts[1:], len(codes)), usual_gap(moments)
        nexts = np.append(moments[firsts[1:]], np.inf)
        ends = np.where(nexts - moments[stops - 1] < 2 * gap, nexts, moments[stops - 1] + gap)
        segments = []
        for first, stop, end in zip(firsts.tolist(), stops.tolist(), ends.tolist(), strict=True):
            label, start = cells[codes[first]], float(moments[first])
            if label.lower() in MISSING or start >= end:
                self.source.notes.count(
                    "Rows of the log that have no label or no time of their own, left out", stop - first
                )
            else:
                segments.append(whole._replace(start=start, end=end, label=label, id=None))
        return segments


def _codes(table: Table, name: str, spell: Callable[[str], str] = str) -> tuple[np.ndarray, list[str]]:
    """Each row's index into the column's distinct cells, and those."""
    starts, cells = table.runs(name)
    cells = list(map(cache(spell), cells))
    index_of = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
    codes = np.array([index_of[cell] for cell in cells], "int32")
    return np.repeat(codes, np.diff(starts, append=len(table))), list(index_of)


def _stream(table: Table, columns: Sequence[str], times: clocks.Times | None) -> RawStream:
    """A row in which all of a stream's cells are empty is one at which that sensor did not report."""
    values = table.numbers(columns, "float32")
    named = table.has_header and list(columns) != list(map(str, range(len(columns))))
    units = tuple(table.units.get(name, "") for name in columns)
    names = tuple(columns) if named else None
    clock, notation = (times.clock, times.notation) if times else (None, None)
    return RawStream(values, steps_with_values(values), names, None, str(table.path), clock, units, not times, notation)


def _in_time(
    table: Table, roles: Roles, times: clocks.Times | None, rows: Rows, may_restart: bool
) -> Iterator[tuple[Rows, np.ndarray | None]]:
    """The rows in order of time, with their times. A clock that starts again begins another part."""
    if times is None:
        yield rows, None
        return
    seconds, column = times.seconds[rows], having(roles, "time", "start")[0]

    def numbered(own: Rows = slice(None)) -> np.ndarray:
        return np.arange(len(table))[rows][own]

    if not np.isfinite(seconds).all():
        raise ValueError(
            f"There is no time in {table.place(numbered()[(~np.isfinite(seconds)).nonzero()[0][0]], column)}."
        )
    if times.clock == "of day" and seconds.ndim == 1 and len(seconds):
        seconds = clocks.past_midnight(seconds)
    moments = seconds if seconds.ndim == 1 else seconds[:, 0]
    parts = in_order(moments)
    if len(moments) > 1 and tool_of(table) == "openSMILE" and not np.ptp(moments):
        parts = [slice(1), slice(1, None)]  # summaries that were appended
    if len(parts) > 1 and not may_restart:
        raise ValueError(
            f"The times start again in {table.place(numbered(parts[1]).min(), column)}. "
            "Does the file hold several recordings? Give each a file, or a name in a column 'recording'."
        )
    for part in parts:
        own = spread_ties(seconds[part]) if seconds.ndim == 1 else seconds[part]
        yield rows if isinstance(part, slice) and part == slice(None) else numbered(part), own


def _best_face(table: Table, roles: Roles, rows: Rows, source: Source) -> tuple[Rows, np.ndarray | None]:
    """The rows of the face that OpenFace saw best, and the table's frames in which it found one."""
    if not (names := having(roles, "quality")):
        return rows, None
    flag = dict(zip(map(fold, names), table.numbers(names).T, strict=True))
    faces = flag.get("face_id", flag.get("face"))
    if faces is not None and len(found := np.unique(faces[rows])) > 1:
        source.notes.count("OpenFace files with several faces, of which the one seen best is kept")
        seen, numbers = np.nan_to_num(flag["confidence"] * flag.get("success", 1)), np.arange(len(table))[rows]
        rows = max((numbers[faces[numbers] == face] for face in found), key=lambda own: seen[own].sum())
    return rows, flag["success"] > 0 if "success" in flag else None
