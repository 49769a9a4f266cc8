"""The folder of one training run: its settings, its checkpoint and its model."""

import json
from itertools import islice
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mmfusion.files import atomic_write


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.checkpoint = path / "checkpoint.npz"
        self.model = path / "model.keras"

    def claim(self, record: dict[str, Any]) -> None:
        """Starts a run here, or checks that the one already here is the same."""
        if not self.record.exists():
            if taken := [path.name for path in (self.checkpoint, self.model) if path.exists()]:
                raise FileExistsError(f"'{self.path}' already holds {taken}. Choose another directory.")
            self._write_record(record)
            return
        try:
            earlier = json.loads(self.record.read_text())
            before = {**earlier["settings"], "data": earlier["data_hash"]}
        except (ValueError, KeyError, TypeError) as error:
            raise FileExistsError(f"'{self.record}' is not a run's record. Choose another directory.") from error
        now = {**record["settings"], "data": record["data_hash"]}
        if changed := sorted(key for key in {*before, *now} if before.get(key) != now.get(key)):
            raise FileExistsError(
                f"'{self.path}' holds a run that differs in {', '.join(changed)}. Choose another directory."
            )

    def save_checkpoint(self, history: list[Any], groups: list[list[np.ndarray]]) -> None:
        # One file, so that the weights, the optimiser and the history can never be from different epochs.
        arrays = [array for group in groups for array in group]
        with atomic_write(self.checkpoint) as scratch:
            np.savez(scratch, *arrays, history=json.dumps(history), sizes=[len(group) for group in groups])

    def load_checkpoint(self) -> tuple[list[Any], list[list[np.ndarray]]]:
        with np.load(self.checkpoint, allow_pickle=False) as file:
            arrays = (file[f"arr_{index}"] for index in range(file["sizes"].sum()))
            return json.loads(str(file["history"])), [list(islice(arrays, size)) for size in file["sizes"]]

    def finish(self, model: keras.Model, record: dict[str, Any]) -> None:
        self._write_record(record)
        with atomic_write(self.model) as scratch:
            model.save(scratch)
        self.checkpoint.unlink(missing_ok=True)

    def _write_record(self, record: dict[str, Any]) -> None:
        with atomic_write(self.record) as scratch:
            scratch.write_text(json.dumps(record, indent=2) + "\n")
