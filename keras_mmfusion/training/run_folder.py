"""The folder of one training run: its settings, its checkpoint, its model and its learning curves."""

import json
import platform
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.figures import canvas
from keras_mmfusion.figures.curves import learning_curves
from keras_mmfusion.files import atomic_write
from keras_mmfusion.version import __version__
from keras_mmfusion.zoo.migrations import MODEL_FORMAT


def as_json(value: Any) -> Any:
    """As it will be read back: tuples become lists, and NumPy's numbers Python's."""
    return json.loads(json.dumps(value, default=lambda item: item.item() if hasattr(item, "item") else str(item)))


def write_json(path: Path, value: Any) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2) + "\n")


def run_record(name: str, seed: int, settings: dict[str, Any], data: Dataset) -> dict[str, Any]:
    backend = keras.backend.backend()
    record = {
        "settings": {"model": name, "seed": seed, "backend": backend, **settings},
        "data_hash": data.fingerprint(),
        "versions": {
            "keras_mmfusion": __version__,
            "keras": keras.__version__,
            backend: import_module(backend).__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
    }
    return as_json(record)


def check_claim(
    path: Path, record: dict[str, Any], outputs: Sequence[Path], kind: str, keys: Collection[str] | None = None
) -> bool:
    """Whether the record at `path` exists. Raises if it differs in `keys`, or if `outputs` exist without it."""
    taken = [output.name for output in outputs if output.exists()]
    if not path.exists():
        if taken:
            raise FileExistsError(f"'{path.parent}' already holds {taken}. Choose another directory.")
        return False
    try:
        earlier = json.loads(path.read_text())
        before = {**earlier["settings"], "data": earlier["data_hash"]}
    except (ValueError, KeyError, TypeError) as error:
        raise FileExistsError(f"'{path}' is not a {kind}'s record. Choose another directory.") from error
    now = {**record["settings"], "data": record["data_hash"]}
    if changed := sorted(key for key in keys or {*before, *now} if before.get(key) != now.get(key)):
        raise FileExistsError(
            f"'{path.parent}' holds a {kind} that differs in {', '.join(changed)}. Choose another directory."
        )
    return True


class RunFolder:
    """Where several processes train one model, all read the folder, and only one `writes`."""

    def __init__(self, path: Path, writes: bool = True) -> None:
        self.writes = writes
        self.record = path / "run.json"
        self.checkpoint = path / "checkpoint.npz"
        self.model = path / "model.keras"
        self.curves = path / "curves.png"

    def finished_by_earlier_release(self) -> str | None:
        """Its version, if another release made the model here."""
        with suppress(OSError, ValueError, KeyError, TypeError):  # `check_claim` names these
            earlier = json.loads(self.record.read_text())
            version = earlier["versions"]["keras_mmfusion"]
            if self.model.exists() and (version != __version__ or earlier["settings"]["format_version"] < MODEL_FORMAT):
                return version
        return None

    def claim(self, record: dict[str, Any], stated: Collection[str] = ()) -> str | None:
        """Starts a run here, or checks that the one here is the same. If that has finished, returns what to say."""
        version = self.finished_by_earlier_release()
        # That release had other defaults, so only what this call states can be compared.
        keys = {"model", "seed", "backend", "data", *stated} if version else None
        by = f", under the defaults of version {version}" if version else ""
        if not check_claim(self.record, record, (self.checkpoint, self.model), "run", keys) and self.writes:
            write_json(self.record, record)
        return f"This run has finished already{by}: loading '{self.model}'." if self.model.exists() else None

    def save_checkpoint(self, history: list[Any], groups: list[list[np.ndarray]]) -> None:
        if not self.writes:
            return
        # One file, so that the weights, the optimiser and the history can never be from different epochs.
        arrays = [array for group in groups for array in group]
        with atomic_write(self.checkpoint) as scratch:
            np.savez(scratch, *arrays, history=json.dumps(history), sizes=[len(group) for group in groups])

    def load_checkpoint(self) -> tuple[list[Any], list[list[np.ndarray]]] | None:
        if not self.checkpoint.exists():
            return None
        with np.load(self.checkpoint, allow_pickle=False) as file:
            arrays = (file[f"arr_{index}"] for index in range(file["sizes"].sum()))
            return json.loads(str(file["history"])), [list(islice(arrays, size)) for size in file["sizes"]]

    def finish(self, model: keras.Model, record: dict[str, Any]) -> None:
        if not self.writes:
            return
        write_json(self.record, record)
        with atomic_write(self.model) as scratch:
            model.save(scratch)
        self.checkpoint.unlink(missing_ok=True)
        if canvas.can_draw() and "loss" in record["history"][0]:
            self._draw_curves(record)

    def _draw_curves(self, record: dict[str, Any]) -> None:
        try:
            if self.curves.exists():
                raise FileExistsError(f"'{self.curves}' was there before, and is left as it is.")
            canvas.save(learning_curves(record), self.curves)
        except Exception as error:  # no picture is worth a trained model
            warnings.warn(f"The learning curves were not drawn: {error}", stacklevel=2)
