"""Finds a study's label tables, and joins their rows to its recordings."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import permutations
from pathlib import Path

import numpy as np

from keras_mmfusion.data.names import brief
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.layout import ONLY, Entry, bare, path_key
from keras_mmfusion.data.readers.registry import open_table, start_of
from keras_mmfusion.data.source import Segment, Source
from keras_mmfusion.data.splitting import SPLITS, split_name
from keras_mmfusion.data.tables import headings
from keras_mmfusion.data.tables.columns import having
from keras_mmfusion.data.tables.label_table import KEYS, TABLE_NAME, LabelTable, describes_samples

# Some columns, and the name that they give to each row's recording.
Naming = tuple[Sequence[str], list[str]]
_MOST_OPENED = 50


def is_named_as_labels(path: Path, root: Path, options: Options) -> bool:
    """Whether the file's or its folder's name says that it holds labels, and not targets at every step."""
    if path.suffix.lower() == ".npy" or (options.per_step and path.parent != root):
        return False
    if path.parent != root and re.fullmatch("labels?|annotations?", path.parent.name.lower()):
        return True
    found = TABLE_NAME.fullmatch(path.stem)
    plain_name = found and not found[1] and found[2].lower() != "events"
    return bool(plain_name or (found and describes_samples(open_table(path, options))))


def find_label_tables(files: Sequence[Path], other_recordings: int, root: Path, options: Options) -> list[Path]:
    """By their names; or else by their columns, beside the streams or in each recording's folder."""
    named = [path for path in files if is_named_as_labels(path, root, options)]
    named = [path for path in named if start_of(path).strip() or "label" in path.stem.lower()]
    found = [path for path in named if not _owner(path, root, options)]
    if not named and len(files) + other_recordings > 1:
        texts = [path for path in files if path.suffix.lower() != ".npy" and start_of(path).strip()]
        beside = [open_table(path, options) for path in texts if path.parent == root]
        tables = [table for table in beside if describes_samples(table)]
        tables = [table for table in tables if headings.with_role(table.names, "label")] or tables
        found = [table.path for table in tables] if len(tables) < len(files) + other_recordings else []
        nested = [path for path in texts if path.parent == texts[-1].parent != root]
        examples = [open_table(path, options) for path in nested[:_MOST_OPENED]]
        stems = {t.path.stem for t in examples if describes_samples(t) and headings.with_role(t.names, "start")}
        named = [path for path in texts if path.stem in stems] if len(stems) == 1 < len(examples) else []
    if len(found) > 1 and not all(map(_split_of, found)):
        raise ValueError(f"Which of {brief([path.name for path in found])} in '{root}' has the labels? Give its path.")
    return found or named


def _split_of(path: Path) -> str | None:
    """Of a table such as train_labels.csv."""
    return next((name for name in map(split_name, headings.words(path.stem)) if name in SPLITS), None)


def _owner(table: Path, root: Path, options: Options) -> str:
    """The recording or folder that a label table is for: that of p1/labels.csv, labels/p1.csv or p1_labels.csv."""
    *folders, stem = table.relative_to(root).with_suffix("").parts
    if folders and TABLE_NAME.fullmatch(folders[-1]) and not TABLE_NAME.fullmatch(stem):
        return "/".join([*folders[:-1], stem])
    start = (found := TABLE_NAME.fullmatch(stem)) and found[1]
    has_keys = start and headings.with_role(open_table(table, options).names, *KEYS)
    return "/".join([*folders, *([start] if start and not has_keys else [])])


class RecordingNames:
    """Finds recordings as a table spells them."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self._by_part: dict[str, list[str]] = defaultdict(list)
        for name in sorted(names):
            parts = path_key(name).split("/")
            for key in {"/".join(parts[a:b]) for a in range(len(parts)) for b in range(a + 1, len(parts) + 1)}:
                self._by_part[key].append(name)

    def resolve(self, cell: str) -> list[str]:
        """The recordings that a cell names: one, or all in a folder."""
        if cell in self.names:
            return [cell]
        key = path_key(cell)
        found = self._by_part.get(key) or self._by_part.get(path_key(bare(cell)), [])
        in_folder = all(path_key(name).startswith(f"{key}/") for name in found)
        return [name for name in found if path_key(name) == key] or (found if len(found) == 1 or in_folder else [])


class LabelFile:
    """A label table among files whose `spellings` are known."""

    def __init__(self, path: Path, root: Path, spellings: set[str], options: Options, source: Source) -> None:
        self.path, self.root = path, root
        self.labels = LabelTable(open_table(path, options), options, source)
        self.table, self.roles = self.labels.table, self.labels.roles
        self.namings = self._namings(_owner(path, root, options), spellings)

    def _namings(self, owner: str, spellings: set[str]) -> list[Naming]:
        """The ways in which the table may name each row's recording, the likeliest first."""
        table = self.table
        # A recording's name wins over an interval's own id, unless only the id names files.
        keys = having(self.roles, *(("recording", "id", "group") if "start" in self.roles.values() else KEYS))
        for name in (name for name in table.names if name not in self.roles and table.has_header):
            names_files = np.mean([path_key(cell) in spellings for cell in table.texts(name)]) > 0.9
            if names_files and any(table.texts(name)) and not (keys and table.is_numeric(name)):
                keys.append(name)
        repeated = [key for key in keys if len(set(table.texts(key))) < self.labels.count]
        parts = keys[:3] + having(self.roles, "label")[: keys == repeated]
        namings: list[Naming] = []
        for way in [*permutations(keys, 1), *permutations(parts, 2)]:
            for joint in ("/", "_")[: len(way)]:
                cells = [joint.join(row) for row in zip(*map(table.texts, way), strict=True)]
                if len(way) == 1 or path_key(cells[0]) in spellings:
                    namings += [(way, [f"{owner}/{cell}" for cell in cells])] if owner else []
                    namings.append((way, cells))
        return namings + ([((), [owner] * self.labels.count)] if owner else [])

    def streams_in_columns(self, files: Sequence[Path]) -> list[Entry]:
        """The files of a table that has a column of paths for each stream, such as acc_file and emg_file."""
        path_of = {path_key(path.relative_to(self.root).as_posix()): path for path in files}
        cells = {name: self.table.texts(name) for name in self.table.names}
        found = {name: [path_of.get(path_key(c)) if c != bare(c) else None for c in own] for name, own in cells.items()}
        found = {n: own for n, own in found.items() if any(own) and list(map(bool, own)) == list(map(bool, cells[n]))}
        if len(found) < 2:
            return []
        names = [bare(next(filter(None, row), "")) for row in zip(*(cells[name] for name in found), strict=True)]
        self.namings = [((), names)]
        self.roles |= dict.fromkeys(found, "file")
        streams = {name: re.sub(r"(?i)[\W_]*(file|path|filename)$", "", name) or name for name in found}
        pairs = ((streams[column], *pair) for column, own in found.items() for pair in zip(names, own, strict=True))
        return list(dict.fromkeys(Entry(path, name, stream) for stream, name, path in pairs if path))

    def segments(self, recordings: RecordingNames, is_one_of_several: bool) -> list[Segment]:
        table, roles, namings = self.table, self.roles, self.namings
        has_moments = bool(headings.with_role(table.names, "time")) and "id" not in roles.values()
        has_start = "start" in roles.values() or has_moments
        only = list(recordings.names) if len(recordings.names) == 1 else []
        if only == [ONLY] and not has_start:
            raise ValueError(f"The stream files have no 'id' column, so '{self.path}' needs 'start' and 'end'.")
        if only == [ONLY] or (only and has_start and not having(roles, "recording")):
            namings = [((), only * self.labels.count)]
        if not namings:
            found = f"its header is {brief(table.names)}" if table.has_header else "it has no header"
            needed = "recording" if has_start else "id"
            raise ValueError(f"'{self.path}' needs a column {needed!r} that names each sample's files, but {found}.")

        def fit(naming: Naming) -> tuple[int, bool]:
            found = list(map(recordings.resolve, naming[1]))
            return sum(map(bool, found)), all(len(own) == 1 for own in found)

        used, cells = max(namings, key=fit)
        for name in used:
            table.texts(name, required=True)
        resolved = list(map(recordings.resolve, cells))
        for row in (row for row, own in enumerate(resolved) if not own):
            place = table.place(np.flatnonzero(table.filled)[row], used[0]) if used else f"'{self.path}'"
            raise ValueError(
                f"Sample '{cells[row]}', in {place}, has no file. "
                f"There are files for {brief(sorted(recordings.names), 4)}."
            )
        once = len(set(cells)) == len(cells) and bool(used)
        # Times beside a clip's own id say where it was cut from, if the table also names its recording.
        from_elsewhere = once and roles.get(used[0]) == "id" and bool(having(roles, "recording"))
        timed = has_start and not from_elsewhere and (not once or bool(having(roles, "end", "duration")))
        split = _split_of(self.path) if is_one_of_several else None
        segments = self.labels.segments([own[0] for own in resolved], used, timed)
        return [
            segment._replace(recording=name, id=segment.id if timed else name, split=segment.split or split)
            for segment, names in zip(segments, resolved, strict=True)
            for name in names
        ]
