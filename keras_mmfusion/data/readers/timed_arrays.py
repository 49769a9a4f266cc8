"""Reads timed streams that are arrays already."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_mmfusion.data.recordings import TIMED_OPTIONS, Segment, by_recording, cut
from keras_mmfusion.data.source import TARGET, Findings, Options, RawSample, RawStream, Source
from keras_mmfusion.data.splitting import SPLITS
from keras_mmfusion.data.streams import to_numbers


def read_timed_arrays(
    streams: Mapping[str, Mapping[Any, Any]], segments: Iterable[Sequence[Any]], options: Options
) -> Source:
    if options.align_to not in (None, *streams):
        raise ValueError(f"`align_to` must be one of {list(streams)}, but is {options.align_to!r}.")
    listed = [tuple(segment) for segment in segments]
    for row in (row for row, segment in enumerate(listed) if not 3 <= len(segment) <= 6):
        raise ValueError(f"Segment {row} must be (recording, start, end, label), but is {listed[row]}.")
    recordings, notes = by_recording(Segment(*segment) for segment in listed), Findings()
    # Without groups of the user's own, a recording stays in one split, if there are enough for that.
    if len(recordings) >= len(SPLITS):
        recordings = {
            key: [s if s.group is not None else s._replace(group=key) for s in own] for key, own in recordings.items()
        }

    def read(name: str, recording: Any, item: Any) -> RawStream:
        what = f"Stream {name!r} of recording '{recording}'"
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise ValueError(f"{what} must be a pair (times, values).")
        values = np.atleast_1d(to_numbers(what, item[1]))
        columns = tuple(map(str, getattr(item[1], "columns", ()))) or None
        return RawStream(values[:, None] if values.ndim == 1 else values, columns=columns, times=np.asarray(item[0]))

    def samples() -> Iterator[RawSample]:
        for key, own in recordings.items():
            items = {name: stream.get(key) for name, stream in streams.items() if options.wants(name) or name == TARGET}
            yield from cut(
                {name: read(name, key, item) for name, item in items.items() if item is not None}, own, options, notes
            )

    names = [name for name in streams if not (options.per_step and name == TARGET)]
    aligned = options.align_to is not None
    return Source(
        "timed arrays", names, samples(), notes, aligned=aligned, zeros_are_readings=True, takes=TIMED_OPTIONS
    )
