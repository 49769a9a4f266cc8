"""Checks a reader's samples as they come, and appends their steps to memory or to a file, each step once."""

import io
from collections import Counter
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np

from keras_mmfusion.data import limits
from keras_mmfusion.data.images import IMAGES, flat_frames
from keras_mmfusion.data.labels import from_cells
from keras_mmfusion.data.leaks import LeakWatch
from keras_mmfusion.data.names import brief, positions
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.ragged import Ragged, count_non_finite
from keras_mmfusion.data.reading import RATE_TOLERANCE
from keras_mmfusion.data.sample_set import SampleSet
from keras_mmfusion.data.source import TARGET, Cut, RawSample, RawStream, Segment, Source
from keras_mmfusion.data.splitting import Spans
from keras_mmfusion.data.streams import to_steps
from keras_mmfusion.spec import Frame

# Opens the place for one stream's values. If it gives None, only their shape is kept.
Store = Callable[[], IO[bytes] | None]


class _Stream:
    def __init__(self, name: str, file: IO[bytes] | None, earlier_samples: int = 0) -> None:
        self.name = name
        self.file = file
        self.counts = Counter(absent=earlier_samples)
        self.rows = [np.zeros((2, earlier_samples), "int64")]
        self.holes: list[np.ndarray] = []
        self.steps = self.width = 0
        self.frame: Frame | None = None
        self.dtype = np.dtype("float32")
        self.columns: tuple[str, ...] | None = None
        self.units: dict[str, str] = {}
        self.first = ""
        self.leaks: LeakWatch | None = None

    def conform(self, raw: RawStream, place: str) -> np.ndarray:
        """The values as float32 or, for images, perhaps uint8; with the columns of the first sample."""
        what = f"Stream {self.name!r} of {place}"
        values = raw.values.reshape(-1, *raw.frame) if raw.frame else raw.values
        values, frame = flat_frames(what, to_steps(what, values))
        if values.ndim != 2 or not values.shape[1]:
            advice = IMAGES if values.ndim > 2 else ""
            raise ValueError(f"{what} must have shape [steps, features], but has {values.shape}.{advice}")
        if not self.width:
            self.width, self.columns, self.first = values.shape[1], raw.columns, place
            self.frame, self.dtype = frame, values.dtype
        if frame != self.frame or (self.dtype == np.uint8 != values.dtype):
            raise ValueError(
                f"{what} has {values.dtype} steps of shape {frame or values.shape[1:]}, "
                f"but that of {self.first} has {self.dtype} of {self.frame or (self.width,)}."
            )
        if values.shape[1] != self.width:
            odd = sorted(set(raw.columns or ()) ^ set(self.columns or ()))[:5]
            raise ValueError(
                f"{what} has {values.shape[1]} features, but that of {self.first} has {self.width}."
                + (f" Only one has {odd}." if odd else "")
            )
        for column, unit in zip(raw.columns or (), raw.units or (), strict=False):
            if unit and self.units.setdefault(column, unit) != unit:
                raise ValueError(f"{what} has {column!r} in {unit}, but earlier data has it in {self.units[column]}.")
        if raw.columns == self.columns:
            return values
        if not raw.columns or not self.columns:
            raise ValueError(f"{what} cannot be joined to that of {self.first}: only one has column names.")
        return values[:, positions(self.columns, raw.columns, f"{what}, unlike that of {self.first},")]

    def append(self, values: np.ndarray, real: np.ndarray, keep: np.ndarray, rows: np.ndarray) -> None:
        if not keep.all():
            values, real, rows = values[keep], real[keep], np.append(0, np.cumsum(keep))[rows]
        self.rows.append(self.steps + rows)
        if not real.all():
            self.holes.append(self.steps + np.flatnonzero(~real))
        self.counts["non_finite"] += count_non_finite(values if real.all() else values[real])
        self.steps += len(values)
        if self.file:
            self.file.write(np.ascontiguousarray(values, self.dtype).data)

    def finish(self) -> Ragged:
        shape = (self.steps, self.width)
        values: np.ndarray
        if self.file is None or not self.steps:
            values = np.broadcast_to(np.float32(0), shape)
        elif isinstance(self.file, io.BytesIO):
            values = np.frombuffer(self.file.getbuffer(), self.dtype).reshape(shape)
        else:
            self.file.flush()
            values = np.memmap(self.file, self.dtype, "r", shape=shape)
        real = np.ones(self.steps * bool(self.holes), bool)
        for holes in self.holes:
            real[holes] = False
        starts, stops = np.concatenate(self.rows, axis=1)
        return Ragged(values, starts, stops - starts, real if self.holes else None, frame=self.frame)


def _count(flags: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """How many of each sample's steps are flagged."""
    if rows.shape[1] == 1:
        return np.array([np.count_nonzero(flags[rows[0, 0] : rows[1, 0]])])
    return rows[1] - rows[0] if flags.all() else np.diff(np.append(0, np.cumsum(flags))[rows], axis=0)[0]


def _covered(rows: np.ndarray, steps: int) -> np.ndarray:
    """Which steps are in any sample."""
    if rows[0, 0] == 0 and rows[1, 0] == steps:
        return np.ones(steps, bool)
    starts, stops = rows[:, np.argsort(rows[0], kind="stable")]
    reach = np.append(0, np.maximum.accumulate(stops))
    covered = np.ones(steps, bool)
    starts = np.append(starts, steps)
    for gap in np.flatnonzero(starts > reach).tolist():
        covered[reach[gap] : starts[gap]] = False
    return covered


class _Collector:
    def __init__(self, source: Source, options: Options, store: Store) -> None:
        self.source, self.options, self.store = source, options, store
        self.per_step = (options.task or source.task) == "sequence_regression"
        self.aligned = self.per_step or (source.aligned if options.aligned is None else options.aligned)
        usual_zeros = bool(options.keep_padding) or not source.zeros_are_missing
        self.keep_zeros = usual_zeros if options.keep_zeros is None else options.keep_zeros
        if source.streams:
            positions(options.streams or (), source.streams, "The data, among its streams,")
        self.streams = {name: _Stream(name, store()) for name in options.streams or source.streams}
        for name, stream in self.streams.items():
            stream.units = dict(options.trained.units.get(name, {}))
        self.target = _Stream(TARGET, None)
        self.segments: list[Segment] = []
        self.owners: list[np.ndarray] = []
        self.spans: list[np.ndarray] = []
        self.targets: list[np.ndarray] = []
        self.count = 0
        self.masked = False

    def add(self, cut: Cut | RawSample) -> None:
        if isinstance(cut, RawSample):
            sample = cut._asdict()
            cut = Cut.whole(sample.pop("streams"), [Segment(cut.id, **sample)])
        if not self.options.streams and not self.source.streams:
            for name in (name for name in cut.streams if name not in self.streams):
                if not (self.per_step and name == TARGET):
                    self.streams[name] = _Stream(name, self.store(), self.count)
        found = {name: read for name in self.streams if (read := self._read(name, cut)) is not None}
        lengths = {name: rows[1] - rows[0] for name, (_, _, rows) in found.items()}
        longest = np.max([0 * cut.owners, *lengths.values()], axis=0)
        shared = None
        if self.aligned and found:
            for row in np.flatnonzero(np.any([(own > 0) & (own != longest) for own in lengths.values()], axis=0))[:1]:
                sizes = {name: int(own[row]) for name, own in lengths.items()}
                raise ValueError(f"Aligned streams must have equal lengths, but {self._place(cut)} has {sizes}.")
            # Targets stand at their steps' positions, so no step may go.
            one_axis = len({(len(found[name][1]), cut.rows[name].tobytes()) for name in found}) == 1
            shared = np.any([real for _, real, _ in found.values()], axis=0) if one_axis and not self.per_step else True
        for name, stream in self.streams.items():
            if name in found:
                values, real, rows = found[name]
                keep = shared if shared is not None else _inside(real) if cut.streams[name].keeps_holes else real
                stream.append(values, real, keep & _covered(rows, len(real)), rows)
            else:
                stream.rows.append(np.zeros((2, len(cut.owners)), "int64"))
        self.source.notes.count("Samples in which every stream is missing", np.sum(longest == 0))
        self._add_labels(cut)
        self.owners.append(len(self.segments) + cut.owners)
        self.spans.append(np.full((2, len(cut.owners)), [[-np.inf], [np.inf]]) if cut.spans is None else cut.spans)
        self.segments += cut.segments
        self.count += len(cut.owners)
        if self.count > limits.MAX_SAMPLES:
            raise ValueError(f"There are more than {limits.MAX_SAMPLES:,} samples. Use a longer `hop`.")
        held = sum(stream.file.tell() for stream in self.streams.values() if isinstance(stream.file, io.BytesIO))
        limits.check_memory(held, self.options.memory_cap, "The samples read so far", limits.CONVERT)

    def _read(self, name: str, cut: Cut) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """A stream's values, which of them are real, and each sample's rows: none where it is missing."""
        stream, raw = self.streams[name], cut.streams.get(name)
        if raw is None or (np.ndim(raw.values) == 1 and not len(raw.values)):
            stream.counts["absent"] += len(cut.owners)
            return None
        values, rows = stream.conform(raw, self._place(cut, raw)), cut.rows[name]
        real = np.ones(len(values), bool) if raw.real is None or self.options.keep_padding else raw.real
        real_steps = _count(real, rows)
        present, masked = real_steps > 0, int((rows[1] - rows[0] - real_steps).sum())
        self.masked |= masked > 0
        stream.counts["absent"] += len(present) - int(np.count_nonzero(present))
        stream.counts["failed"] += 0 if self.source.padded else masked
        if not self.keep_zeros:
            zero = present & (_count(real & ((values != 0) & np.isfinite(values)).any(axis=1), rows) == 0)
            stream.counts["zero"] += int(zero.sum())
            present &= ~zero
        elif cut.spans is None and self.options.keep_zeros is None and not self.options.keep_padding:
            stream.counts["zero_kept"] += bool(present.any() and stream.width > 1 and not values.any())
        if not present.any():
            return None
        if self.source.padded:
            stream.counts["left"] += not real[0]
            stream.counts["right"] += not real[-1]
        if stream.columns and self.options.labelled and not self.options.like:
            self._watch(stream, values, rows[:, present], cut.owners[present], cut)
        return values, real, rows * present

    def _watch(self, stream: _Stream, values: np.ndarray, rows: np.ndarray, owners: np.ndarray, cut: Cut) -> None:
        if stream.leaks is None:
            named = [*(self.options.roles or ()), *(self.options.columns or {}).get(stream.name, ())]
            stream.leaks = LeakWatch(stream.columns or (), named)
        stream.leaks.clocks.add(values)
        if self.per_step and (targets := cut.streams.get(TARGET)):
            stream.leaks.copies.add(values, self.target.conform(targets, self._place(cut, targets)))
        if len(stream.leaks.steady.steady):
            own, first = np.unique(owners, return_index=True)
            whole = np.stack([rows[0, first], np.maximum.reduceat(rows[1], first)])
            stream.leaks.steady.add(values, whole, [cut.segments[owner].label for owner in own.tolist()])

    def _add_labels(self, cut: Cut) -> None:
        if self.options.labelled and self.per_step:
            if (raw := cut.streams.get(TARGET)) is None:
                raise ValueError(f"There are no targets for each step of {self._place(cut)}. `label` names them.")
            targets = self.target.conform(raw, self._place(cut, raw))
            targets = targets if raw.real is None else np.where(raw.real[:, None], targets, np.nan)
            self.targets += [targets[first:stop] for first, stop in cut.rows[TARGET].T.tolist()]
        elif self.options.labelled:
            for segment in cut.segments:
                label = np.asarray(segment.label)  # one of several targets may be missing
                if label.dtype.kind == "f" and (np.isinf(label).any() or (label.size == 1 and np.isnan(label))):
                    raise ValueError(f"The label of {_place(segment, self.count)} is missing or not finite: {label}.")

    def _place(self, cut: Cut, raw: RawStream | None = None) -> str:
        return _place(cut.segments[cut.owners[0]], self.count, raw and raw.file)

    def finish(self) -> SampleSet:
        source, options, segments = self.source, self.options, self.segments
        if not self.count:
            raise ValueError("There are no samples. " + " ".join(source.notes.lines()))
        owners, (starts, ends) = np.concatenate(self.owners), np.concatenate(self.spans, axis=1)
        used, owners = np.unique(owners, return_inverse=True)
        segments = [segments[index] for index in used.tolist()]
        labels, split, groups, text = (_gather(segments, part) for part in ("label", "split", "group", "text"))
        if not options.labelled or self.per_step:
            labels = None
        elif labels is not None and source.labels_are_cells:
            labels, source.task = from_cells(labels, options.task)
        recordings = np.array([str(segment.recording) for segment in segments])
        origins = np.array([segment.origin or str(segment.recording) for segment in segments])
        streams = self._finish_streams()
        source.reading.format, source.reading.sentiment = source.format, source.sentiment
        longest = max(int(stream.lengths.max()) for stream in streams.values())
        limits.check_memory(12 * len(self.targets) * longest * self.target.width, options.memory_cap, "The targets")
        return SampleSet(
            streams,
            uneven=self.masked or any(s.lengths.min() < max(s.lengths.max(), 1) for s in streams.values()),
            counts={name: stream.counts for name, stream in self.streams.items()},
            ids=_ids(segments, owners, starts, ends, bool(options.window)),
            labels=self.targets or (None if labels is None else _spread(labels, owners)),
            split=None if split is None else np.array(split)[owners],
            groups=None if groups is None else np.array(groups)[owners],
            text=None if text is None else np.array(text, object)[owners],
            own_ids=segments[0].recording is not None,
            spans=Spans(recordings[owners], starts, ends) if np.isfinite(starts).any() else None,
            origins=origins[owners] if any(segment.origin for segment in segments) else None,
            draws_valid=source.draws_valid,
            task=options.task or source.task,
            class_names=source.class_names,
            label_names=self.target.columns or source.label_names,
            feature_names={name: stream.columns for name, stream in self.streams.items() if stream.columns},
            extractors=source.extractors,
            aligned=self.aligned,
            notes=source.notes,
            reading=source.reading,
        )

    def _finish_streams(self) -> dict[str, Ragged]:
        like, reading = self.options.like, self.source.reading
        if not any(stream.width for stream in self.streams.values()) and not self.source.extractors:
            raise ValueError(f"The data has none of the streams {brief(list(self.streams))}.")
        for name, stream in self.streams.items():
            # A model knows the widths, so its data may lack a stream throughout.
            stream.width = stream.width or (like.streams.get(name, 0) if like else 0)
            if not stream.width:
                raise ValueError(f"Stream {name!r} is missing from every sample.")
            if stream.leaks:
                stream.leaks.check(name, self.source.notes)
            if stream.units:
                reading.units[name] = stream.units
            if rates := [rate for rate in self.source.rates.get(name, ()) if rate]:
                if np.abs(np.array(rates) / np.median(rates) - 1).max() > RATE_TOLERANCE:
                    self.source.notes.say(
                        f"The rate of stream {name!r} varies from {min(rates):.3g} to {max(rates):.3g} Hz."
                    )
                elif len(rates) > len(self.source.rates[name]) / 2:
                    reading.rates[name] = float(f"{np.median(rates):.5g}")
        return {name: stream.finish() for name, stream in self.streams.items()}


def collect(source: Source, options: Options, store: Store = io.BytesIO) -> SampleSet:
    collector = _Collector(source, options, store)
    with np.errstate(over="ignore", invalid="ignore"):  # a number too large for float32 becomes infinite
        for item in source.samples:
            collector.add(item)
    return collector.finish()


def _inside(real: np.ndarray) -> np.ndarray:
    """The steps from the first real one to the last."""
    return np.maximum.accumulate(real) & np.maximum.accumulate(real[::-1])[::-1]


def _spread(labels: Sequence[Any], owners: np.ndarray) -> Any:
    return np.array(labels)[owners] if len(owners) > len(labels) else [labels[owner] for owner in owners.tolist()]


def _ids(segments: list[Segment], owners: np.ndarray, starts: np.ndarray, ends: np.ndarray, windows: bool) -> Any:
    ids: list[Any] = []
    for row, (owner, start, end) in enumerate(zip(owners.tolist(), starts.tolist(), ends.tolist(), strict=True)):
        segment = segments[owner]
        if start > -np.inf and (windows or segment.id is None):
            ids.append(f"{segment.recording}@{start:.15g}-{end:.15g}")
        else:
            ids.append(next(name for name in (segment.id, segment.recording, row) if name is not None))
    return np.array(ids)


def _gather(segments: list[Segment], part: str) -> list[Any] | None:
    """One part of every segment, or None if none has it."""
    values = [getattr(segment, part) for segment in segments]
    lacking = [row for row, value in enumerate(values) if value is None]
    if len(lacking) == len(segments):
        return None
    if part == "text":
        return [value or "" for value in values]
    if lacking:
        place = _place(segments[lacking[0]], lacking[0])
        raise ValueError(f"There is no {part} for {place}, though other samples have one.")
    return values


def _place(segment: Segment, row: int, file: str | None = None) -> str:
    span = f"@{segment.start:.15g}-{segment.end:.15g}" if np.isfinite(segment.start) else ""
    name = segment.id if segment.id is not None else row if segment.recording is None else f"{segment.recording}{span}"
    return f"sample '{name}'" + (f" in '{file or segment.file}'" if file or segment.file else "")
