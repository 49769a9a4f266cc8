"""Checks a reader's samples one at a time, and appends their steps to memory or to a file."""

import io
from collections import Counter
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from keras_mmfusion.data.names import positions
from keras_mmfusion.data.ragged import Ragged, count_non_finite
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.data.sample_set import SampleSet
from keras_mmfusion.data.source import TARGET, Options, RawSample, RawStream, Source
from keras_mmfusion.data.splitting import Spans
from keras_mmfusion.data.streams import to_numbers

# Opens the place for one stream's values. If it gives None, only their shape is kept.
Store = Callable[[], IO[bytes] | None]


class _Stream:
    def __init__(self, name: str, file: IO[bytes] | None) -> None:
        self.name = name
        self.file = file
        self.counts: Counter[str] = Counter()
        self.lengths: list[int] = []
        self.real = bytearray()
        self.width = 0
        self.columns: tuple[str, ...] | None = None
        self.first = ""

    def conform(self, steps: RawStream, place: str) -> np.ndarray:
        """The values as float32, with the columns of the first sample."""
        what = f"Stream {self.name!r} of {place}"
        values = to_numbers(what, steps.values)
        if values.ndim != 2 or not values.shape[1]:
            raise ValueError(f"{what} must have shape [steps, features], but has {values.shape}.")
        if not self.width:
            self.width, self.columns, self.first = values.shape[1], steps.columns, place
        if values.shape[1] != self.width:
            odd = sorted(set(steps.columns or ()) ^ set(self.columns or ()))[:5]
            raise ValueError(
                f"{what} has {values.shape[1]} features, but that of {self.first} has {self.width}."
                + (f" Only one has {odd}." if odd else "")
            )
        if steps.columns == self.columns:
            return values
        if not steps.columns or not self.columns:
            raise ValueError(f"{what} cannot be joined to that of {self.first}: only one has column names.")
        return values[:, positions(self.columns, steps.columns, f"{what}, unlike that of {self.first},")]

    def append(self, values: np.ndarray | None, real: np.ndarray | None) -> None:
        self.lengths.append(0 if values is None else len(values))
        if values is not None and real is not None:
            self.real += real.tobytes()
            if self.file:
                self.file.write(np.ascontiguousarray(values).data)

    def finish(self) -> Ragged:
        if not self.width:
            raise ValueError(f"Stream {self.name!r} is missing from every sample.")
        shape = (sum(self.lengths), self.width)
        values: np.ndarray
        if self.file is None or not shape[0]:
            values = np.broadcast_to(np.float32(0), shape)
        elif isinstance(self.file, io.BytesIO):
            values = np.frombuffer(self.file.getbuffer(), "float32").reshape(shape)
        else:
            self.file.flush()
            values = np.memmap(self.file, "float32", "r", shape=shape)
        real = np.frombuffer(self.real, bool)
        return Ragged.from_lengths(values, np.array(self.lengths, "int64"), None if real.all() else real)


class _Collector:
    def __init__(self, source: Source, options: Options, store: Store) -> None:
        self.source = source
        self.options = options
        self.task = options.task or source.task
        self.per_step = self.task == "sequence_regression"
        self.aligned = self.per_step or (source.aligned if options.aligned is None else options.aligned)
        self.keep_zeros = options.keep_padding or options.keep_zeros or source.zeros_are_readings
        names = list(options.streams or source.streams)
        positions(names, source.streams, "The data, among its streams,")
        self.streams = {name: _Stream(name, store()) for name in names}
        if source.extractors and options.like:
            # The model knows the widths, so clips may all lack a stream.
            for name, stream in self.streams.items():
                stream.width, stream.first = options.like.streams[name], "the model"
        self.target = _Stream(TARGET, None)
        self.masked = False

    def add(self, sample: RawSample) -> RawSample:
        """Stores the streams, and returns the rest of the sample."""
        found = {name: steps for name in self.streams if (steps := self._read(name, sample)) is not None}
        keep = {name: real for name, (_, real) in found.items()}
        if self.aligned and found:
            if len(set((lengths := {name: len(real) for name, real in keep.items()}).values())) > 1:
                raise ValueError(f"Aligned streams must have equal lengths, but {_place(sample)} has {lengths}.")
            # Targets stand at their steps' positions, so no step may go.
            keep = dict.fromkeys(found, np.any(list(keep.values()), axis=0) | self.per_step)
        for name, stream in self.streams.items():
            if name not in found:
                stream.append(None, None)
            elif keep[name].all():
                stream.append(*found[name])
            else:
                stream.append(*(array[keep[name]] for array in found[name]))
        self.source.notes.count("Samples in which every stream is missing", not found)
        return sample._replace(streams={}, label=self._label(sample) if self.options.labelled else None)

    def _read(self, name: str, sample: RawSample) -> tuple[np.ndarray, np.ndarray] | None:
        stream, steps = self.streams[name], sample.streams.get(name)
        if steps is None or (np.ndim(steps.values) == 1 and not len(steps.values)):
            stream.counts["absent"] += 1
            return None
        values = stream.conform(steps, _place(sample, steps))
        real = np.ones(len(values), bool) if steps.real is None or self.options.keep_padding else steps.real
        kept = values if real.all() else values[real]
        self.masked |= len(kept) < len(values)
        stream.counts["non_finite"] += (non_finite := count_non_finite(kept))
        if not self.source.padded:
            stream.counts["failed"] += len(values) - len(kept)
        if not len(kept):
            stream.counts["absent"] += 1
            return None
        if not self.keep_zeros and not (kept[np.isfinite(kept)] if non_finite else kept).any():
            stream.counts["zero" if non_finite < kept.size else "absent"] += 1
            return None
        if self.source.padded:
            stream.counts.update(side for side, end in (("left", real[0]), ("right", real[-1])) if not end)
        return values, real

    def _label(self, sample: RawSample) -> Any:
        if self.per_step:
            if (steps := sample.streams.get(TARGET)) is None:
                raise ValueError(f"There are no targets for each step of {_place(sample)}.")
            targets = self.target.conform(steps, _place(sample, steps))
            return targets if steps.real is None else np.where(steps.real[:, None], targets, np.nan)
        label = np.asarray(sample.label)
        if label.dtype.kind == "f" and not np.isfinite(label).all():
            raise ValueError(f"The label of {_place(sample)} is missing or not finite: {sample.label}.")
        return sample.label


def collect(source: Source, options: Options, store: Store = io.BytesIO) -> SampleSet:
    collector = _Collector(source, options, store)
    with np.errstate(over="ignore"):  # a number too large for float32 becomes infinite, and is counted
        samples = [collector.add(s if s.id is not None else s._replace(id=row)) for row, s in enumerate(source.samples)]
    if not samples:
        raise ValueError("There are no samples. " + " ".join(source.notes.lines()))
    ids, labels, split, groups, text, windows = (
        _gather(samples, part) for part in ("id", "label", "split", "group", "text", "window")
    )
    streams = {name: stream.finish() for name, stream in collector.streams.items()}
    return SampleSet(
        streams,
        uneven=collector.masked or any(s.lengths.min() < max(s.lengths.max(), 1) for s in streams.values()),
        counts={name: stream.counts for name, stream in collector.streams.items()},
        ids=np.array(ids),
        labels=labels,
        split=None if split is None else np.array(split),
        groups=None if groups is None else np.array(groups),
        text=None if text is None else np.array(text, object),
        spans=windows and Spans(*map(np.array, zip(*windows, strict=True))),  # type: ignore[arg-type]
        task=collector.task,
        class_names=source.class_names,
        label_names=collector.target.columns or source.label_names,
        feature_names={name: stream.columns for name, stream in collector.streams.items() if stream.columns},
        extractors=source.extractors,
        aligned=collector.aligned,
        notes=source.notes,
        reading=Reading(source.format, sentiment=source.sentiment),
        own_ids=any(sample.id != row for row, sample in enumerate(samples)),
    )


def _gather(samples: list[RawSample], part: str) -> list[Any] | None:
    """One part of every sample, or None if no sample has it."""
    values = [getattr(sample, part) for sample in samples]
    lacking = [sample for sample, value in zip(samples, values, strict=True) if value is None]
    if len(lacking) == len(samples):
        return None
    if part == "text":
        return [value or "" for value in values]
    if lacking:
        raise ValueError(f"There is no {part} for {_place(lacking[0])}, though other samples have one.")
    return values


def _place(sample: RawSample, steps: RawStream | None = None) -> str:
    file = (steps and steps.file) or sample.file
    return f"sample '{sample.id}'" + (f" in '{file}'" if file else "")
