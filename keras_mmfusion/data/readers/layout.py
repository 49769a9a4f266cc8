"""Finds a study's files, and tells from their places which recording and stream each one is."""

import mimetypes
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_mmfusion.data.limits import MAX_FILES
from keras_mmfusion.data.names import brief, fold, id_key
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.registry import Format, formats, open_table, table_format, visible
from keras_mmfusion.data.source import Findings, Segment
from keras_mmfusion.data.splitting import SPLITS, split_name
from keras_mmfusion.data.storage import is_saved
from keras_mmfusion.data.tables import headings

# The name of the only recording, where each stream is one file.
ONLY = "recording"
_DEPTH = 4
_NUMBERED = re.compile(r"[^\W\d]*[-_ ]?\d+")
_PERSON = re.compile(r"(p|s|u|sub|subj|subject|participant|person|patient|user)[-_ ]?\d+", re.IGNORECASE)
_SUFFIX = re.compile(
    r"\.(csv|tsv|txt|npy|arff|parquet|edf|bdf|hea|mat|wav|flac|mp3|m4a|ogg|mp4|avi|mov|mkv|webm)$", re.IGNORECASE
)
_PAPERWORK = re.compile(r"(?i)(readme|licen[sc]e|notice|info|notes|changelog|requirements).*|.*\.(md|py|ipynb|pdf|png)")


class Entry(NamedTuple):
    """With no `stream`, the file holds several. With no `recording`, its rows name theirs."""

    path: Path
    recording: str | None
    stream: str | None = None
    format: Format | None = None


def bare(name: str) -> str:
    """An id that is written as a file's name or path, without its folder and suffix."""
    return _SUFFIX.sub("", re.split(r"[/\\]", name)[-1]) if _SUFFIX.search(name) else name


def path_key(name: str) -> str:
    """Equal for the ways in which a table may spell a recording's path."""
    parts = re.split(r"[/\\]+", _SUFFIX.sub("", name.strip()))
    return "/".join(id_key(part) for part in parts if part not in ("", "."))


def device_format(path: Path, options: Options) -> Format | None:
    return next((found for found in formats("recording", options) if found.matches(path)), None)


def find_files(root: Path, options: Options, notes: Findings) -> tuple[list[Entry], list[Path]]:
    """The recordings that are in a device's format, and the tables and arrays."""
    devices: list[Entry] = []
    plain: list[Path] = []
    unread: list[Path] = []

    def walk(path: Path, depth: int) -> None:
        found = device_format(path, options)
        if found and (path.is_dir() or not found.files_are_streams):
            name = found.recording_name(path.resolve() if path == root else path)
            devices.append(Entry(path, "/".join((*path.relative_to(root).parts[:-1], name)), format=found))
            plain.extend(inner for inner in visible(path) if re.match(r"labels?\.|annotations\.", inner.name.lower()))
        elif path.is_dir():
            ours = path != root and (is_saved(path) or any((path / n).exists() for n in ("run.json", "pyvenv.cfg")))
            for inner in visible(path) if depth < _DEPTH and not ours else ():
                walk(inner, depth + 1)
        elif not _PAPERWORK.fullmatch(path.name) or path.suffix.lower() in (".csv", ".npy"):
            (plain if path.suffix.lower() == ".npy" or table_format(path) else unread).append(path)
            if len(plain) + len(unread) > MAX_FILES:
                raise ValueError(f"'{root}' holds more than {MAX_FILES:,} files.")

    walk(root, 0)
    companions = {entry.path.with_suffix("") for entry in devices if entry.format and entry.format.name == "wfdb"}
    plain = [path for path in plain if path.with_suffix("") not in companions and path != Path(str(options.split))]
    if not options.streams and not options.like:
        _check_no_stream_is_lost(unread, plain)
    if unread := [path for path in unread if path.with_suffix("") not in companions]:
        notes.say(f"The files {brief([path.relative_to(root).as_posix() for path in unread], 3)} are not read.")
    return devices, plain


def _check_no_stream_is_lost(unread: Sequence[Path], read: Sequence[Path]) -> None:
    """A folder with a file for each sample is a stream, whatever their format, unless it holds clips or notes."""
    samples, folders = {path_key(path.stem) for path in read}, {path.parent for path in read}
    lost: dict[Path, list[Path]] = defaultdict(list)
    for path in unread:
        kind = str(mimetypes.guess_type(path.name)[0])
        if path.parent not in folders and not kind.startswith(("audio", "video", "image", "text/plain")):
            lost[path.parent] += [path] * (path_key(path.name.partition(".")[0]) in samples)
    for folder, files in lost.items():
        if len(files) > 1:
            raise ValueError(
                f"'{folder}' looks like a stream, but files such as '{files[0].name}' are not read. Unpack them or "
                "save them as CSV; or, to leave them out, name the other streams with `streams` (--streams)."
            )


def _parts(path: Path, root: Path) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", part.strip()) for part in path.relative_to(root).with_suffix("").parts)


def _cuts(stem: str) -> Iterator[tuple[str, str]]:
    return ((stem[: mark.start()], stem[mark.end() :]) for mark in re.finditer("[_.-]", stem))


def spellings(paths: Sequence[Path], root: Path) -> set[str]:
    """Every key by which a table may name one of these files."""
    found = set()
    for parts in (_parts(path, root) for path in paths):
        found |= {*parts, "/".join(parts), "/".join(parts[:-1]), *(start for start, _ in _cuts(parts[-1]))}
    return set(map(path_key, found))


def person_in(name: str) -> str:
    """The person in a name such as subject1_trial2, or else the name."""
    return found[0] if (found := _PERSON.match(name)) else name


def meanings_of_paths(names: Sequence[str]) -> dict[str, Segment]:
    """What the folders say of each recording: its split, its origin such as a person, and perhaps its class."""
    parts = {name: name.split("/") for name in names}
    splits = {name: split_name(own[0]) for name, own in parts.items()}
    if by_split := set(splits.values()) <= set(SPLITS) and len(set(splits.values())) > 1:
        parts = {name: own[1:] or own for name, own in parts.items()}
    tops = {own[0] for own in parts.values()}
    nested = all(len(own) > 1 for own in parts.values()) and len(tops) > 1
    # As in p1/walk.csv or p1/walk/trial1.csv, where walk/p1.csv is more usual.
    levels = [{own[at] for own in parts.values()} for at in (-1, 1)] if nested else []
    worded = [at for at, own in zip((-1, 1), levels, strict=False) if not re.search(r"\d", "".join(own))]
    people_first = all(map(_PERSON.fullmatch, tops)) or (bool(worded) and all(map(_NUMBERED.fullmatch, tops)))
    varying = [at for at in worded if len({own[at] for own in parts.values()}) > 1]
    found = {}
    for name, own in parts.items():
        label = next((own[at] for at in varying), None) if people_first else own[0]
        split, origin = splits[name] if by_split else None, own[nested and not people_first]
        found[name] = Segment(name, label=label if nested else None, split=split, id="/".join(own), origin=origin)
    return found


class Layout:
    """Places files by the names in the label tables (`keys`), the streams that are expected, and their columns."""

    def __init__(self, root: Path, keys: Collection[str], options: Options, notes: Findings) -> None:
        self.root, self.keys, self.options, self.notes = root, keys, options, notes
        self.by_columns = options.trained.streams == "columns"
        targets = (options.label_columns or ("target", "targets", "label", "labels")) if options.per_step else ()
        named = [*(options.streams or ()), *(options.columns or ()), *targets]
        self.expected = set(() if self.by_columns else named)

    def entries(self, paths: Sequence[Path]) -> list[Entry]:
        nested = {path: parts for path in paths if len(parts := _parts(path, self.root)) > 1}
        beside = [path for path in paths if path not in nested]
        if self.keys:  # a project's folder may hold other things
            own = {parts[0] for path, parts in nested.items() if len(parts) == 2 or self._is_named(parts)}
            nested = {path: parts for path, parts in nested.items() if parts[0] in own}
            if not any(map(self._is_named, nested.values())) and spellings(beside, self.root) & set(self.keys):
                nested = {}
        unused = [p.name for p in beside if p.stem not in self.expected and path_key(p.stem) not in self.keys]
        if nested and unused:
            self.notes.say(f"The files {brief(unused)} beside the stream folders are not read. `streams` names them.")
            beside = [path for path in beside if path.name not in unused]
        return [*self._nested(nested), *self._beside(beside)]

    def _is_named(self, parts: Sequence[str]) -> bool:
        names = (*parts, "/".join(parts), parts[-1].removesuffix(f"_{parts[-2]}"), "/".join(parts[:-1]))
        return any(path_key(name) in self.keys for name in names)

    def _nested(self, files: dict[Path, tuple[str, ...]]) -> Iterator[Entry]:
        level = self._level_of_streams(files) if files else None
        for path, parts in files.items():
            if level == "file":
                stream = parts[-1].removeprefix(f"{parts[-2]}_") if parts[-1] not in self.expected else parts[-1]
                yield Entry(path, "/".join(parts[:-1]), stream)
            elif level is not None:
                at = 0 if level == "top" else len(parts) - 2
                rest = [*parts[:at], *parts[at + 1 : -1], parts[-1].removesuffix(f"_{parts[at]}")]
                yield Entry(path, "/".join(rest), parts[at])
            else:
                yield Entry(path, "/".join(parts))

    def _level_of_streams(self, files: dict[Path, tuple[str, ...]]) -> str | None:
        """Whether streams are named by the "file", its "folder" or the "top" folder. None if each file has all."""
        names = {
            level: {parts[at] for parts in files.values()} for level, at in (("folder", -2), ("file", -1), ("top", 0))
        }
        if self.by_columns:
            return None
        for level, own in names.items():
            if own & self.expected:
                return level
        stems, folders = names["file"], names["folder"]
        listed = [path_key("/".join(parts)) in self.keys for parts in files.values()]
        if len({parts[:-1] for parts, found in zip(files.values(), listed, strict=True) if found}) > 1 < len(folders):
            return "folder" if all(map(headings.is_sensor, folders)) else None
        own_names = {path_key(parts[-1].removesuffix(f"_{parts[-2]}")) for parts in files.values()}
        if own_names & set(self.keys):
            # If no id is in two folders, they are not streams: which of them a sample has could give its label away.
            apart = len(folders) > 1 and len(own_names) == len(files)
            if apart and not self._differ(files, -2):
                return None
            return "top" if self._are_sensors(names["top"]) else "folder"
        if any(map(self._is_named, files.values())) or self._are_sensors(stems):
            return "file"
        if self._are_sensors(folders) or (self._differ(files, -2) and not self._differ(files, -1)):
            return "folder"
        deep = min(map(len, files.values())) > 2 and not re.search(r"\d", "".join(stems))
        if deep or (self._differ(files, -1) and len(stems) < len(files)):
            return "file"
        return None if self.options.labelled or self._has_labels(next(iter(files))) else "folder"

    def _beside(self, paths: Sequence[Path]) -> Iterator[Entry]:
        alike = len(paths) > 1 and not self._are_sensors({path.stem for path in paths})
        alike = alike and not self.keys and len({self._header(path) for path in paths[:20]}) == 1
        for path in paths:
            (stem,) = _parts(path, self.root)
            known = [cut for cut in _cuts(stem) if path_key(cut[0]) in self.keys or cut[1] in self.expected]
            if not known and not self.keys:
                known = [cut for cut in _cuts(stem) if len(headings.words(cut[1])) < 2 and headings.is_sensor(cut[1])]
            if stem in self.expected:
                yield Entry(path, None, stem)
            elif path_key(stem) in self.keys or (self.by_columns and not self.keys):
                yield Entry(path, stem)
            elif known and not self.by_columns:
                yield Entry(path, *known[-1])
            elif not self.keys and (alike or self.options.like or self._is_log(path, alone=len(paths) == 1)):
                yield Entry(path, stem)
            else:
                yield Entry(path, None, None if self.by_columns else stem)

    def _is_log(self, path: Path, alone: bool) -> bool:
        return (alone or not headings.is_sensor(path.stem)) and self._has_labels(path)

    @staticmethod
    def _are_sensors(names: Collection[str]) -> bool:
        return len(names) <= 20 and 2 * sum(map(headings.is_sensor, names)) >= len(names)

    def _header(self, path: Path) -> frozenset[str]:
        return frozenset(() if path.suffix.lower() == ".npy" else map(fold, open_table(path, self.options).names))

    def _has_labels(self, path: Path) -> bool:
        return bool(headings.with_role(list(self._header(path)), "label") or self.options.label)

    def _differ(self, files: dict[Path, tuple[str, ...]], at: int) -> bool:
        """Whether the columns depend on this part of the path, which then names the stream."""
        examples = defaultdict(list)
        for path, parts in files.items():
            examples[parts[at]].append(path)
        headers = [{self._header(path) for path in own[:3]} for own in list(examples.values())[:8]]
        return all(len(own) == 1 for own in headers) and len(set().union(*headers)) > 1
