"""Reads a study: files of steps, with labels in a table, on their rows, in their annotations or as their folders."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_mmfusion.data.names import brief, fold
from keras_mmfusion.data.options import CUTTING, FOR_TABLES, Options
from keras_mmfusion.data.readers import layout
from keras_mmfusion.data.readers.label_files import LabelFile, RecordingNames, find_label_tables, is_named_as_labels
from keras_mmfusion.data.readers.layout import ONLY, Entry, path_key
from keras_mmfusion.data.readers.npy import read_npy_stream
from keras_mmfusion.data.readers.registry import Format, formats, open_table, visible
from keras_mmfusion.data.recordings import by_recording, cut
from keras_mmfusion.data.source import TARGET, Cut, RawStream, Recording, Segment, Source
from keras_mmfusion.data.tables import headings
from keras_mmfusion.data.tables.columns import tool_of
from keras_mmfusion.data.tables.label_table import describes_samples
from keras_mmfusion.data.tables.step_tables import StepTables, streams_by_name


def read_study(path: Path, options: Options) -> Source:
    source = Source("", takes=[*CUTTING, *FOR_TABLES, "label", "columns"], draws_valid=True)
    entries, tables = find_study(path, options, source)
    by_columns = all(entry.stream is None for entry in entries)
    titles = dict.fromkeys(entry.format.title for entry in entries if entry.format)
    kind = " and ".join(titles) or ("logs" if by_columns else "stream files")
    source.format = f"label table and {kind}" if tables else kind
    source.reading.streams = "columns" if by_columns else "files"
    source.aligned = options.align_to is not None or (by_columns and not titles)
    source.labels_are_cells = not tables
    source.samples = _Study(entries, tables, options, source).samples(only_listed=path.is_file() and bool(tables))
    return source


def find_study(path: Path, options: Options, source: Source) -> tuple[list[Entry], list[LabelFile]]:
    """The files of steps, and the label tables."""
    stated = next((found for found in formats("recording", options) if found.name == options.format), None)
    entries, tables = _find(path, stated, options, source)
    if stated and not any(entry.format for entry in entries):
        raise ValueError(f"'{path}' holds no recording in the format {options.format!r}.")
    if not entries:
        folder = path if path.is_dir() else path.parent
        raise ValueError(
            f"'{folder}' is not a dataset: expected logs, or a label table with files such as '<stream>/<id>.csv', "
            f"but it holds {brief([entry.name for entry in visible(folder)])}. "
            "From sound, video or transcripts, `mmfusion extract` makes a dataset."
        )
    return _split_by_columns(entries, options), tables


def _find(path: Path, stated: Format | None, options: Options, source: Source) -> tuple[list[Entry], list[LabelFile]]:
    root = path if path.is_dir() else path.parent
    if path.suffix.lower() == ".npy":
        raise ValueError(f"'{path}' is a single array. Give the folder that holds the streams and the label table.")
    alone = [Entry(path, path.stem, format=stated or layout.device_format(path, options))]
    if path.stem in (options.streams or ()) and options.trained.streams != "columns":
        alone = [alone[0]._replace(recording=None, stream=path.stem)]
    if path.is_file() and not is_named_as_labels(path, root, options):
        if alone[0].format or not describes_samples(table := open_table(path, options)):
            return alone, []
        # Rows that are numbered, but name no file, are a log's.
        numbers = [name for name in table.names if table.is_numeric(name) and not headings.hint(name)[0]]
        if len(numbers) > 1 and not any(map(Path.is_dir, visible(root))) and len(visible(root)) < 3:
            return alone, []
    entries, plain = layout.find_files(root, options, source.notes)
    paths = [path] if path.is_file() else find_label_tables(plain, len(entries), root, options)
    plain = [file for file in plain if file not in paths and not is_named_as_labels(file, root, options)]
    spellings = layout.spellings([*plain, *(entry.path for entry in entries if entry.path != root)], root)
    tables = [LabelFile(file, root, spellings, options, source) for file in paths]
    if entries and plain:
        source.notes.say(f"The files {brief([file.name for file in plain], 3)} are not read.")
    elif plain:
        entries = [entry for table in tables for entry in table.streams_in_columns(plain)]
        keys = {path_key(cell) for table in tables for _, cells in table.namings for cell in cells} - {""}
        entries = entries or layout.Layout(root, keys, options, source.notes).entries(plain)
        entries = [entry._replace(format=layout.device_format(entry.path, options)) for entry in entries]
    return entries, tables


def _split_by_columns(entries: list[Entry], options: Options) -> list[Entry]:
    """The only stream's files hold several streams if their columns say so, as acc_x, acc_y and gyro_x do."""
    first, asked = entries[0], (*(options.streams or ()), *(options.columns or ()))
    if first.format or first.path.suffix.lower() == ".npy" or first.stream in (None, *asked):
        return entries
    if any(entry.stream != first.stream for entry in entries):
        return entries
    table = open_table(first.path, options)
    names = [name for name in table.names if not headings.hint(name)[0] and not headings.is_about_time(name)]
    several = 1 < len(found := streams_by_name(names)) < len(names) and "signal" not in found and not tool_of(table)
    return [entry._replace(stream=None) for entry in entries] if several or asked else entries


class _Study:
    """Gathers each recording's files. A file that holds one stream of many recordings is read at once."""

    def __init__(self, entries: list[Entry], tables: Sequence[LabelFile], options: Options, source: Source) -> None:
        self.tables, self.options, self.source = tables, options, source
        self.steps = StepTables(options, source)
        targets = list(map(fold, options.label_columns)) or ["target", "targets", "label", "labels"]
        is_target = {e.stream: options.per_step and fold(e.stream or "") in targets for e in entries}
        streams = sorted(name for name in is_target if name and not is_target[name])
        if None not in is_target:
            for option, names in (("columns", options.columns or ()), ("align_to", filter(None, [options.align_to]))):
                for name in (name for name in names if name not in streams and not options.is_inherited(option)):
                    raise ValueError(f"`{option}` names {name!r}, but the streams are {streams}.")
            source.streams = [] if options.like else streams
        entries = [entry._replace(stream=TARGET) if is_target[entry.stream] else entry for entry in entries]
        self.targets = {TARGET} if options.per_step and options.labelled else set()
        wanted = {None, *self.targets, *filter(options.wants, streams)}
        entries = [entry for entry in entries if entry.stream in wanted]
        for stream in streams:  # the largest file says most about the columns
            paths = [e.path for e in entries if e.stream == stream and not e.format and e.path.suffix.lower() != ".npy"]
            if len(paths) > 1:
                largest = max(paths[:200], key=lambda path: path.stat().st_size)
                self.steps.plan(open_table(largest, options), stream, own_labels=not tables)
        self.files: dict[str, list[Entry | Recording]] = defaultdict(list)
        for entry in entries:
            if entry.recording is not None:
                self.files[entry.recording].append(entry)
            elif entry.path.suffix.lower() == ".npy":
                raise ValueError(
                    f"'{entry.path}' names no sample. Put it in '<stream>/<id>.npy', or name it '<id>_<stream>.npy'."
                )
            else:
                for found in self._read(entry, "", divide=True):
                    name = layout.bare(found.name) or ONLY
                    segments = [segment._replace(recording=name) for segment in found.segments]
                    self.files[name].append(Recording(name, found.streams, segments))
        self._join_spellings()

    def _join_spellings(self) -> None:
        """Letter case and leading zeros are ignored, unless they tell one stream's files apart."""
        alike = defaultdict(list)
        for name in sorted(self.files):
            alike[path_key(name)].append(name)
        for first, *others in alike.values():
            parts = [part for name in (first, *others) for part in self.files[name]]
            streams = [part.stream if isinstance(part, Entry) else tuple(part.streams) for part in parts]
            for other in others if len(set(streams)) == len(streams) else ():
                self.files[first] += self.files.pop(other)

    def _read(self, entry: Entry | Recording, name: str, divide: bool) -> Iterator[Recording]:
        if isinstance(entry, Recording):
            yield entry
        elif entry.format:
            found = entry.format.read(entry.path, name, self.steps)
            yield found._replace(streams={entry.stream or key: raw for key, raw in found.streams.items()})
        elif entry.path.suffix.lower() != ".npy":
            table = open_table(entry.path, self.options)
            own_labels = not self.tables and entry.stream not in self.targets
            yield from self.steps.recordings(table, name, entry.stream, own_labels, divide)
        elif (self.options.columns or {}).get(entry.stream or ""):
            raise ValueError(f"'{entry.path}' has no column names for `columns` to choose from.")
        else:
            yield Recording(name, {entry.stream or "signal": read_npy_stream(entry.path)})

    def _recordings(self, name: str) -> Iterator[Recording]:
        """One log may hold several recordings. Several files are the streams of one."""
        entries = self.files[name]
        if len(entries) == 1:
            yield from self._read(entries[0], name, divide=not self.tables)
            return
        streams: dict[str, RawStream] = {}
        segments: Sequence[Segment] = []
        for found in (found for entry in entries for found in self._read(entry, name, divide=False)):
            for stream in streams.keys() & found.streams.keys() - {TARGET}:
                files = [streams[stream].file, found.streams[stream].file]
                raise ValueError(f"The id '{name}' occurs 2 times in stream {stream!r}: {files}.")
            streams |= found.streams
            segments = max(segments, found.segments, key=lambda own: [(bool(s.label), bool(s.group)) for s in own[:1]])
        yield Recording(name, streams, segments)

    def samples(self, only_listed: bool) -> Iterator[Cut]:
        options, names = self.options, RecordingNames(self.files)
        listed = by_recording(
            segment for table in self.tables for segment in table.segments(names, len(self.tables) > 1)
        )
        unlisted = [name for name in sorted(self.files) if name not in listed]
        if only_listed:
            self.source.notes.count("Samples that have files but are not in the table, left out", len(unlisted))
        elif unlisted and self.tables and options.labelled:
            raise ValueError(
                f"There are stream files for {brief(unlisted)}, but no label in '{self.tables[0].path}'. "
                "To use only the samples that the table lists, give its path in place of the folder's."
            )
        example = next(iter(listed.values()))[0] if listed else Segment(None)
        places, labels, is_settled = layout.meanings_of_paths(list(self.files)), {}, False
        for name in [*listed, *(() if only_listed else unlisted)]:
            place = places[name]
            if name not in listed:  # a sample with no row still needs what the others have
                place = place._replace(split=place.split or (example.split and "test"), group=example.group and name)
            for recording in self._recordings(name):
                if segments := self._segments(recording, listed.get(name), place):
                    labels[name] = segments[0].label
                    is_settled |= bool(segments[0].group or segments[0].split)
                    streams = {key: x for key, x in recording.streams.items() if key == TARGET or options.wants(key)}
                    yield from cut(streams, segments, options, self.source)
        if options.labelled and not (options.like or options.split or is_settled):
            self.steps.check_remarks(labels)
        self._check_options_were_used()

    def _segments(self, recording: Recording, listed: list[Segment] | None, place: Segment) -> list[Segment]:
        """The labels of the table, the file or the path. Where they name no split or person, the next may."""
        own = recording.segments[0] if recording.segments else Segment(None)
        wants_labels = self.options.labelled and not self.options.per_step
        has_own = any("label" in role for roles in self.source.reading.columns.values() for role in roles.values())
        if listed:
            segments = listed
            # Folders that tables have no use for, such as data/, say nothing of where a recording is from.
            if place.label not in (None, str(listed[0].label)) and len(self.tables) == 1:
                place = place._replace(origin=recording.name)
        elif wants_labels and own.label is not None:
            segments, place = list(recording.segments), place._replace(origin=place.id.split("/")[0])
        elif wants_labels and has_own and not recording.segments:
            self.source.notes.count("Recordings with no labels, left out")
            return []
        else:
            label = None if has_own else place.label
            segments = [Segment(recording.name, label=label, id=recording.name, file=own.file)]
            if wants_labels and label:
                self.source.notes.say("There is no label table or column, so a recording's path gives its class.")
        split, group = own.split or place.split, own.group or place.group
        origin = place.origin if listed else layout.person_in(place.origin or "")
        return [s._replace(split=s.split or split, group=s.group or group, origin=origin) for s in segments]

    def _check_options_were_used(self) -> None:
        options, seen = self.options, {fold(name) for roles in self.source.reading.columns.values() for name in roles}
        for option, names in (("roles", options.roles or ()), ("group", filter(None, [options.group]))):
            unknown = [name for name in names if fold(name) not in seen]
            if unknown and not options.is_inherited(option):
                raise ValueError(f"`{option}` names {unknown}, but the columns are {brief(sorted(seen), 20)}.")
