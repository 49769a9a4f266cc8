"""Reads Parquet tables, through Polars."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keras_mmfusion.data.readers.registry import register, start_of
from keras_mmfusion.data.tables.table import HEAD_ROWS, FrameTable

_PIECE_CELLS = 2**23


@register("parquet", "Parquet", "table", lambda path: path.suffix.lower() == ".parquet" or start_of(path, 4) == b"PAR1")
class ParquetTable(FrameTable):
    def __init__(self, path: Path, memory_cap: float) -> None:
        import polars as pl

        self.path = path
        with self._naming():
            self._scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            super().__init__(path, memory_cap, self._scan.head(HEAD_ROWS).collect())

    def _frames(self) -> Iterator[Any]:
        rows, first = max(_PIECE_CELLS // len(self.names), 1), 0
        with self._naming():
            while len(frame := self._scan.slice(first, rows).collect()):
                yield self._plain(frame)
                first += rows

    @contextmanager
    def _naming(self) -> Iterator[None]:
        import polars as pl

        try:
            yield
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"'{self.path}' is not a whole Parquet file: {error}") from error
