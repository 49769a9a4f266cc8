"""Reads a stream's steps from a .npy file or a table, such as those that OpenFace and openSMILE write."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

import numpy as np

from keras_mmfusion.data.names import brief
from keras_mmfusion.data.readers import headings
from keras_mmfusion.data.readers.npy import read_npy
from keras_mmfusion.data.readers.table import SUFFIXES as TABLE_SUFFIXES
from keras_mmfusion.data.readers.table import Table
from keras_mmfusion.data.source import Findings, RawStream

SUFFIXES = (*TABLE_SUFFIXES, ".npy")
_OPENFACE = ("face", "face_id", "confidence", "success")
# These may as well be the names of features.
_EVERYDAY_WORDS = ("t", "onset", "offset", "begin", "stop", "activity", "target")


def read_steps(path: Path, notes: Findings, patterns: Sequence[str] | None = None) -> RawStream:
    """The steps of one sample or recording."""
    if path.suffix.lower() == ".npy":
        if patterns:
            raise ValueError(f"'{path}' has no column names for `columns` to choose from.")
        values = np.array(read_npy(path))
        return RawStream(values[:, None] if values.ndim == 1 and len(values) else values, file=str(path))
    found = read_recordings(Table(path), notes, patterns, ("name", "file", *headings.RECORDING))
    if len(found) > 1:
        raise ValueError(f"'{path}' should hold one sample, but holds {brief(list(found))}. Was it appended to?")
    return next(iter(found.values()))


def tool_of(table: Table) -> str | None:
    if table.find(["confidence"]) is not None and table.find(["success", "face"]) is not None:
        return "OpenFace"
    first = table.head[0] if table.head else [""]
    wrapped = table.find(["file"]) == 0 and " days " in "".join(first[1:2])
    return "openSMILE" if wrapped or table.find(["frametime"]) is not None or first[0].startswith("'") else None


def read_recordings(
    table: Table, notes: Findings, patterns: Sequence[str] | None, keys: Sequence[str]
) -> dict[str, RawStream]:
    """The steps for each value of the first column among `keys`. With no such column, their name is empty."""
    column = table.find(keys) if table.has_header else 0 if tool_of(table) else None
    found = defaultdict(list)
    for row, key in enumerate([] if column is None else table.texts(column, required=True)):
        found[key.strip("'")].append(row)
    rows = {key: np.array(own) for key, own in found.items()}
    return read_rows(table, notes, feature_columns(table, notes, patterns), rows or None)


def read_rows(
    table: Table, notes: Findings, features: list[int], parts: Mapping[str, np.ndarray] | None
) -> dict[str, RawStream]:
    """Some columns as steps in order of time, for each part of the rows. Frames that OpenFace lost are masked."""
    times = step_times(table)[0]
    found = {name: table.find([name]) for name in _OPENFACE if tool_of(table) == "OpenFace"}
    flags = {name: column for name, column in found.items() if column is not None}
    with np.errstate(over="ignore"):
        values = table.numbers([*features, *flags.values()], "float32")
    flag = dict(zip(flags, values[:, len(features) :].T, strict=True))
    names = tuple(table.names[column] for column in features)
    named = all(names) and names != tuple(map(str, range(len(names))))
    real = flag["success"] > 0 if "success" in flag else None
    steps = RawStream(values[:, : len(features)], real, names if named else None, times, str(table.path))
    own = {key: _one_face(rows, flag, notes) for key, rows in (parts or {"": np.arange(len(values))}).items()}
    return {key: steps.rows(rows if times is None else in_time(table, times, rows)) for key, rows in own.items()}


@lru_cache(maxsize=1)
def step_times(table: Table) -> tuple[np.ndarray | None, list[int]]:
    """Each row's moment or interval if it has one, and the columns that are not features."""
    tool = tool_of(table)
    if not table.has_header:
        if not tool:
            return None, []
        # With its header off, openSMILE still writes the name, and then the time unless that is off too.
        second = table.numbers([1])[:, 0]
        timed = second[0] == 0 and (np.diff(second) > 0).all() and np.allclose(np.diff(second, 2), 0, atol=1e-4)
        return (second, [0, 1]) if timed else (None, [0])
    others = table.find_all([name for name in headings.KNOWN if name not in _EVERYDAY_WORDS])
    others += table.find_all(_OPENFACE) if tool == "OpenFace" else []
    # A finger, too, is called "index".
    others += [column for column in table.find_all(["index"]) if _counts_up(table.numbers([column])[:, 0])]
    others += [0] if not table.names[0] else []
    if (time := table.find(headings.TIME)) is not None:
        times = table.times(time)
        if time in others or (np.diff(times) >= 0).all():
            return times, [*others, time]
    start, end = table.find(headings.START), table.find(headings.END)
    if start is not None and end is not None:
        return np.stack([table.times(start), table.times(end)], axis=1), [*others, start, end]
    return None, others


def _counts_up(values: np.ndarray) -> bool:
    return bool((values % 1 == 0).all() and (np.diff(values) == 1).all())


def in_time(table: Table, times: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows in order of time. Times that start again would mix two recordings, and are refused."""
    moments = times[rows] if times.ndim == 1 else times[rows, 0]
    back = np.flatnonzero(np.diff(moments) <= 0 if tool_of(table) == "openSMILE" else np.diff(moments) < 0)
    if not len(back):
        return rows
    if len(np.unique(moments)) < len(moments):
        place = table.place(rows[back[0] + 1], table.find([*headings.TIME, *headings.START]) or 0)
        raise ValueError(f"The times start again in {place}. Does the file hold several recordings?")
    return rows[np.argsort(moments)]


def feature_columns(
    table: Table, notes: Findings, patterns: Sequence[str] | None = None, labels: Sequence[int] = ()
) -> list[int]:
    not_features = {*step_times(table)[1], *labels}
    columns = [column for column in range(len(table.names)) if column not in not_features]
    if patterns:
        chosen = []
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            matches = [
                c for c in columns if "*" in pattern and fnmatchcase(table.names[c], pattern.replace("[", "[[]"))
            ]
            chosen += matches or table.require([pattern])
        return list(dict.fromkeys(chosen))
    if table.has_header:
        columns = [column for column in columns if not table.is_blank(column)]
        for column in (column for column in columns if not table.names[column]):
            raise ValueError(f"Column {column + 1} of '{table.path}' has values but no name.")
        for column in list(filter(table.is_remark, columns)):
            notes.say(f"The column {table.names[column]!r} holds text, so it is not a feature.")
            columns.remove(column)
    if not columns:
        raise ValueError(f"'{table.path}' has no feature columns: {brief(table.names)} only describe its rows.")
    return columns


def _one_face(rows: np.ndarray, flag: dict[str, np.ndarray], notes: Findings) -> np.ndarray:
    """Of the faces that OpenFace found, the one that it saw best."""
    if (faces := flag.get("face_id", flag.get("face"))) is None or len(found := np.unique(faces[rows])) < 2:
        return rows
    notes.count("OpenFace files with several faces, of which the one seen best is kept")
    seen = np.nan_to_num(flag["confidence"] * flag.get("success", 1))
    return max((rows[faces[rows] == face] for face in found), key=lambda own: seen[own].sum())
