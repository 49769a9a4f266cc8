"""Scores a signal while it arrives."""

import math
import warnings
from typing import Any

from keras_mmfusion.data.buckets import compiles_each_shape
from keras_mmfusion.data.readers.layout import ONLY
from keras_mmfusion.data.source import Findings, RawStream, Source
from keras_mmfusion.inference.continuous.cutter import Cutter
from keras_mmfusion.inference.continuous.settings import Settings
from keras_mmfusion.inference.continuous.sources import PartReader, in_memory
from keras_mmfusion.inference.continuous.table import Row, in_own_clock, rows_of
from keras_mmfusion.inference.continuous.windows import BATCH_SIZE, score
from keras_mmfusion.zoo.fusion_model import FusionModel


class Live:
    """Takes a signal in chunks, and gives the rows that `mmf.timeline` would. `mmf.live` makes one."""

    def __init__(self, model: FusionModel, settings: Settings, wait: float) -> None:
        self._model, self._settings, self._wait = model, settings, wait
        self._notes = Findings()
        self._said: set[str] = set()
        self._restart()

    def _restart(self) -> None:
        source, options = Source("live", notes=self._notes), self._settings.options
        self._readers = {name: PartReader(name, False, options, source) for name in (None, *self._model.spec.streams)}
        self._cutter = Cutter(ONLY, self._settings, self._notes)

    def push(self, chunk: Any) -> list[Row]:
        """Takes the next steps of any of the streams, and returns a row for each window that they complete.

        Args:
            chunk: A data frame with the columns of the training logs. Or a dict that has, for some of the streams, a
                data frame, a pair `(times, values)`, or only the values [steps, features].
        """
        streams: dict[str, RawStream] = {}
        for name, data in in_memory(chunk, self._settings.options).items():
            for part in self._readers[name].from_memory(data):
                streams |= part.streams
        self._cutter.add(streams)
        buffers = self._cutter.buffers
        reaches = [buffers[name].reach if name in buffers else -math.inf for name in self._model.spec.streams]
        return self._rows(max(min(reaches), max(reaches) - self._wait))

    def finish(self) -> list[Row]:
        """Returns the rows that were still waiting for a stream. The next `push` begins a new recording."""
        rows = self._rows(math.inf)
        self._restart()
        return rows

    def _rows(self, until: float) -> list[Row]:
        rows: list[Row] = []
        batch_size = 1 if compiles_each_shape() else BATCH_SIZE  # one shape for chunks of every size
        for block in self._cutter.take(until):
            windows = score(self._model, block, self._settings.options, self._notes, batch_size)
            table = in_own_clock(rows_of(ONLY, windows, self._model.spec), self._cutter.notation)
            rows += map(Row._make, table.itertuples(index=False))
        for note in self._notes.keys() - self._said:
            warnings.warn(note, stacklevel=3)
        self._said |= self._notes.keys()
        return rows
