"""Reads timed streams that are arrays already."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_mmfusion.data.frames import input_columns
from keras_mmfusion.data.images import flat_frames
from keras_mmfusion.data.options import CUTTING, FOR_TABLES, Options
from keras_mmfusion.data.recordings import by_recording, cut
from keras_mmfusion.data.source import TARGET, Cut, RawStream, Segment, Source
from keras_mmfusion.data.streams import steps_with_values, to_steps
from keras_mmfusion.data.tables.clocks import from_array
from keras_mmfusion.data.timed_stream import in_order


def read_timed_arrays(
    streams: Mapping[str, Mapping[Any, Any]], segments: Iterable[Sequence[Any]], options: Options
) -> Source:
    if options.align_to not in (None, *streams):
        raise ValueError(f"`align_to` must be one of {list(streams)}, but is {options.align_to!r}.")
    listed = [tuple(segment) for segment in segments]
    for row in (row for row, segment in enumerate(listed) if not 3 <= len(segment) <= 6):
        raise ValueError(f"Segment {row} must be (recording, start, end, label), but is {listed[row]}.")
    names = [name for name in streams if not (options.per_step and name == TARGET)]
    source = Source("timed arrays", names, aligned=options.align_to is not None, takes=[*CUTTING, *FOR_TABLES])

    def read(name: str, recording: Any, item: Any) -> RawStream:
        what = f"Stream {name!r} of recording '{recording}'"
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise ValueError(f"{what} must be a pair (times, values).")
        steps = item[1]
        if hasattr(steps, "columns") and name != TARGET:
            kept = decided.get(name) or list(input_columns(name, [steps], options, source.notes)[0][0].columns)
            steps = steps[decided.setdefault(name, kept)] if set(kept) <= set(steps.columns) else steps
        values, frame = flat_frames(what, np.atleast_1d(to_steps(what, steps)))
        times = from_array(item[0], options, name, what)
        if times.seconds.ndim == 1 and np.isfinite(times.seconds).all() and len(in_order(times.seconds)) > 1:
            raise ValueError(f"The times of {what.lower()} start again. Give each run of the clock as a recording.")
        values = values[:, None] if values.ndim == 1 else values
        columns = tuple(map(str, getattr(steps, "columns", ()))) or None
        real = steps_with_values(values) if values.ndim == 2 else None
        return RawStream(values, real, columns, times.seconds, clock=times.clock, frame=frame)

    def samples() -> Iterator[Cut]:
        for key, own in by_recording(Segment(*segment) for segment in listed).items():
            items = {name: stream.get(key) for name, stream in streams.items() if options.wants(name) or name == TARGET}
            bounds = from_array([[s.start, s.end] for s in own], options, "labels", f"A segment of recording '{key}'")
            if bounds.clock != "unknown":
                own = [s._replace(start=a, end=b) for s, (a, b) in zip(own, bounds.seconds.tolist(), strict=True)]
            found = {name: read(name, key, item) for name, item in items.items() if item is not None}
            yield from cut(found, [segment._replace(clock=bounds.clock) for segment in own], options, source)

    decided = {name: list(own) for name, own in (options.like.feature_names if options.like else {}).items()}
    source.samples = samples()
    return source
