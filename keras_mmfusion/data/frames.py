"""Takes pandas objects as a user means them: paired by their index, and without their clocks and ids as inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.data.labels import is_blank
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.data.source import Findings
from keras_mmfusion.data.tables.columns import decide, having
from keras_mmfusion.data.tables.table import FrameTable


def pair_by_index(given: Mapping[str, Any]) -> dict[str, Any]:
    """Puts the rows of every Series and data frame in the order of the first one's index."""
    indexed = {name: value for name, value in given.items() if hasattr(value, "reindex")}
    paired = dict(given)
    for name, value in indexed.items():
        first, wanted = next((key, other.index) for key, other in indexed.items())
        if value.index.equals(wanted) or len(value) != len(wanted):
            continue
        if value.index.is_unique and wanted.is_unique and value.index.isin(wanted).all():
            paired[name] = value.reindex(wanted)
        elif not any(list(index) == list(range(len(index))) for index in (value.index, wanted)):
            raise ValueError(
                f"The indexes of {first} and {name} differ, so their rows cannot be paired. "
                "To pair them by position, pass `.to_numpy()` or a list."
            )
    return paired


def stated_in_frames(role: str, inputs: Mapping[str, Any], reading: Reading) -> list[Any] | None:
    """Each sample's group or split, if a stream's data frames have a column for it."""
    for stream, frames in inputs.items():
        for name in having(reading.columns.get(f"columns of {stream}", {}), role):
            if all(name in getattr(frame, "columns", ()) and len(frame) for frame in frames):
                return [np.asarray(frame[name])[0] for frame in frames]
    return None


def input_columns(
    stream: str, frames: Sequence[Any], options: Options, notes: Findings
) -> tuple[list[Any], dict[str, str]]:
    """The frames with only their features, and each column's role, by the rules for a stream's files."""
    import polars as pl

    longest = max((frame for frame in frames if hasattr(frame, "columns")), key=len)
    names = list(map(str, longest.columns))
    if not len(longest) or not all(isinstance(name, str) for name in longest.columns) or len(set(names)) < len(names):
        return list(frames), {}
    arrays = {name: np.asarray(longest[name]) for name in names}
    texts = {n: ["" if is_blank(c) else str(c) for c in x] for n, x in arrays.items() if x.dtype.kind not in "biuf"}
    roles = decide(FrameTable(Path(f"stream {stream}"), np.inf, pl.DataFrame(arrays | texts)), options, notes, False)
    if not (features := having(roles, "feature")):
        raise ValueError(f"The columns {names} of stream {stream!r} only describe its rows. `roles` overrules.")
    if others := [name for name in names if name not in features]:
        notes.say(f"The columns {others} of stream {stream!r} are not inputs. `roles` overrules.")
    kept = [x[[n for n in x.columns if n not in others]] if others and hasattr(x, "columns") else x for x in frames]
    meanings = {"feature": f"stream {stream}", "group": "group", "split": "split"}
    return kept, {name: meanings.get(roles[name], "unused") for name in names}
