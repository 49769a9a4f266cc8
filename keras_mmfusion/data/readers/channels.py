"""What the formats with named channels share: joining the channels into streams."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_mmfusion.data.names import matching
from keras_mmfusion.data.source import RawStream
from keras_mmfusion.data.streams import steps_with_values
from keras_mmfusion.data.tables.step_tables import StepTables, streams_by_name

_LEAD = re.compile(r"(ML)?I{1,3}|aV[RLF]|V[1-6]", re.IGNORECASE)


class Channel(NamedTuple):
    name: str
    rate: float
    unit: str
    values: np.ndarray


def join_channels(channels: Sequence[Channel], path: Path, tables: StepTables) -> dict[str, RawStream]:
    """Channels of one rate whose names start alike, as "EEG Fpz-Cz" and "EEG Pz-Oz" do, are a stream."""
    options = tables.options
    by_name: dict[str, Channel] = {}
    for channel in channels:
        name = channel.name if channel.name not in by_name else f"{channel.name} {len(by_name) + 1}"
        by_name[name] = channel
    names = [name for name in by_name if (options.roles or {}).get(name, "feature") == "feature"]
    streams: dict[str, list[str]] = defaultdict(list)
    if chosen := options.column_patterns or (options.like and options.like.feature_names):
        for stream, patterns in chosen.items():
            if options.columns or any(own in by_name for own in patterns):
                streams[stream] = matching(patterns, names, names, f"'{path}', among its channels,")
    else:
        leads = [name for name in names if _LEAD.fullmatch(name)]
        named = streams_by_name([name for name in names if name not in leads])
        for stream, own in (({"ecg": leads + named.pop("ecg", [])} if leads else {}) | named).items():
            rates = {by_name[name].rate for name in own}
            for name in own:
                streams[stream if len(rates) == 1 else f"{stream}_{by_name[name].rate:g}hz"].append(name)
    roles = dict.fromkeys(by_name, "unused") | {name: f"stream {s}" for s, own in streams.items() for name in own}
    tables.source.reading.columns.setdefault("channels", roles)
    found = {}
    for stream, own in streams.items():
        parts = [by_name[name] for name in own]
        if len({(part.rate, len(part.values)) for part in parts}) > 1:
            raise ValueError(f"The channels {own} of '{path}' have different rates, so they cannot be one stream.")
        values = np.stack([part.values for part in parts], axis=1, dtype="float32")
        times, units = np.arange(len(values)) / parts[0].rate, tuple(part.unit for part in parts)
        found[stream] = RawStream(values, steps_with_values(values), tuple(own), times, str(path), "seconds", units)
    return found
