"""Reads sensor logs: tables with a time column, the columns of several streams, and perhaps each row's label."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from keras_mmfusion.data.names import positions
from keras_mmfusion.data.readers import headings
from keras_mmfusion.data.readers.label_table import label_columns, read_groups, text_labels
from keras_mmfusion.data.readers.step_files import feature_columns, in_time, read_rows, step_times, tool_of
from keras_mmfusion.data.readers.table import MISSING, Table
from keras_mmfusion.data.recordings import Segment, by_recording, cut, usual_gap
from keras_mmfusion.data.source import TARGET, Findings, Options, RawSample, RawStream, Source


def read_logs(paths: Sequence[Path], options: Options) -> Source:
    tables = [Table(path) for path in paths]
    source = Source(
        f"{tool_of(tables[0]) or 'sensor'} log", [], (), takes=["window", "hop", "label", "group", "columns"]
    )
    streams = _streams(tables[0], options, source.notes)
    source.streams, source.aligned, source.zeros_are_readings = list(streams), True, True
    segments = [_segments(table, options, source.notes) for table in tables]
    if cells := [s.label for own in segments for s in own if s.label is not None]:
        labels = iter(text_labels(cells, options, source, f"the label column of '{paths[0]}'"))
        segments = [[s if s.label is None else s._replace(label=next(labels)) for s in own] for own in segments]

    def samples() -> Iterator[RawSample]:
        for table, own in zip(tables, segments, strict=True):
            targets = label_columns(table, options) if options.per_step and options.labelled else []
            names = streams | ({TARGET: [table.names[column] for column in targets]} if targets else {})
            columns = list(dict.fromkeys(name for own_names in names.values() for name in own_names))
            recordings = _recordings(table, options)
            found = read_rows(
                table,
                source.notes,
                table.require(columns) if all(columns) else feature_columns(table, source.notes),
                recordings,
            )
            for name, parts in by_recording(own).items():
                steps = found[name]
                yield from cut(
                    {stream: _part(steps, columns, own_names) for stream, own_names in names.items()},
                    parts,
                    options,
                    source.notes,
                )

    source.samples = samples()
    return source


def _part(steps: RawStream, columns: Sequence[str], names: Sequence[str]) -> RawStream:
    """Some columns as a stream. A row in which all are empty is one at which that sensor did not report."""
    if not all(names):
        return steps
    values = steps.values[:, positions(names, columns, "The log")]
    real = ~np.isnan(values).all(axis=1) & (True if steps.real is None else steps.real)
    return steps._replace(values=values, real=real, columns=tuple(names))


def _streams(table: Table, options: Options, notes: Findings) -> dict[str, list[str]]:
    """Each stream's columns: as given, or the model's, or by the start of their names, as in acc_x and gyro_x."""
    labels = label_columns(table, options) if options.labelled or options.label is None else []
    if chosen := options.columns or (options.like and options.like.feature_names):
        return {
            name: [table.names[c] for c in feature_columns(table, notes, own, labels)] for name, own in chosen.items()
        }
    names = [table.names[column] for column in feature_columns(table, notes, None, labels)]
    found = defaultdict(list)
    for name in names:
        found[re.split(r"[\W_]|(?<=\w\w)[XYZxyz]$|\d*$", name)[0].lower()].append(name)
    if tool_of(table) or "" in found or not 1 < len(found) < len(names):
        return {table.path.stem: names}
    return found


def _recordings(table: Table, options: Options) -> dict[str, np.ndarray]:
    """The rows of each recording. A file holds several if it names people or recordings."""
    columns = [read_groups(table, options, label_columns(table, options) if options.labelled else [])[0]]
    columns += [table.texts(column, required=True) for column in table.find_all([*headings.RECORDING, *headings.SPLIT])]
    found = defaultdict(list)
    keys = [column for column in columns if column is not None]
    for row, key in enumerate(zip(*keys, strict=True) if keys else (() for _ in table.rows())):
        found[key].append(row)
    return {"/".join((table.path.stem, *key)): np.array(rows) for key, rows in found.items()}


def _segments(table: Table, options: Options, notes: Findings) -> list[Segment]:
    """A segment for each run of rows with one label."""
    columns = label_columns(table, options) if options.labelled else []
    groups, _ = read_groups(table, options, columns)
    splits = None if (column := table.find(headings.SPLIT)) is None else table.texts(column)
    labels = table.texts(columns[0]) if columns and not options.per_step else None
    times = step_times(table)[0] if labels else None
    if labels and (times is None or times.ndim > 1):
        raise ValueError(f"'{table.path}' needs a column 'time' to be read as a log, or 'id' as a label table.")
    segments = []
    for name, rows in _recordings(table, options).items():
        split, group = (None if cells is None else cells[rows[0]] for cells in (splits, groups))
        whole = Segment(name, split=split, group=group, id=name, file=str(table.path))
        if labels is None or times is None:
            segments.append(whole)
            continue
        rows = in_time(table, times, rows)
        runs = [(label, sum(1 for _ in run)) for label, run in groupby(labels[row] for row in rows)]
        if len(columns) > 1 or len(runs) > max(len(rows) / 2, 2) or options.task == "regression":
            raise ValueError(
                f"The labels of '{table.path}' are not one class for each stretch of time. "
                "For targets at every step, give the task 'sequence_regression'."
            )
        edges = np.append(times[rows], times[rows[-1]] + usual_gap(times[rows]))[np.cumsum([0, *(n for _, n in runs)])]
        for (label, count), start, end in zip(runs, edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            if label.lower() in MISSING or start == end:
                notes.count("Rows of the log that have no label or no time of their own, left out", count)
            else:
                segments.append(whole._replace(start=start, end=end, label=label, id=None))
    return segments
