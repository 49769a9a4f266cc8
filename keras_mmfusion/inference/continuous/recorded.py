"""Scores whole recordings, with only a part of each in memory at a time."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from keras_mmfusion.data.source import Findings, Notation, Source
from keras_mmfusion.inference.continuous.cutter import Block, Cutter
from keras_mmfusion.inference.continuous.settings import Settings
from keras_mmfusion.inference.continuous.sources import Parts, recordings_in
from keras_mmfusion.inference.continuous.windows import Windows, score
from keras_mmfusion.zoo.fusion_model import FusionModel


class Scored(NamedTuple):
    name: str
    windows: Windows
    notation: Notation | None


def score_recordings(model: FusionModel, data: Any, settings: Settings, notes: Findings) -> Iterator[Scored]:
    for readers in recordings_in(data, settings.options, Source("recordings", notes=notes)):
        cutters: dict[str, Cutter] = {}
        found = defaultdict(list)
        for name, block in _blocks(readers, cutters, settings, notes):
            found[name].append(score(model, block, settings.options, notes))
        for name, cutter in cutters.items():
            if found[name]:
                yield Scored(name, Windows.joined(found[name]), cutter.notation)
            for stream in model.reads:
                notes.count(f"Recordings that lack the stream {stream!r}", stream not in cutter.buffers)
            notes.count("Recordings with no window to score, left out", not found[name])


def _blocks(
    readers: list[Parts], cutters: dict[str, Cutter], settings: Settings, notes: Findings
) -> Iterator[tuple[str, Block]]:
    """Reads on in whichever file is furthest behind, so that none has to wait in memory for another."""
    reaches: dict[Parts, dict[str, float]] = {reader: defaultdict(lambda: -math.inf) for reader in readers}
    name = ""
    while reaches:
        reader = min(reaches, key=lambda own: reaches[own][name])
        if (part := next(reader, None)) is None:
            del reaches[reader]
            continue
        # Not earlier, so that a recording that comes in one part is scored in one go.
        for block in cutters[name].take(min(own[name] for own in reaches.values())) if cutters else ():
            yield name, block
        name = part.name
        reaches[reader][name] = cutters.setdefault(name, Cutter(name, settings, notes)).add(part.streams)
    for name, cutter in cutters.items():
        for block in cutter.take():
            yield name, block
