"""Reads MATLAB files, through SciPy or, for version 7.3, h5py. One holds a whole dataset or one recording."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion import extras
from keras_mmfusion.data import limits
from keras_mmfusion.data.names import brief, fold
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.hdf5 import open_hdf5
from keras_mmfusion.data.readers.registry import register, start_of
from keras_mmfusion.data.source import RawSample, RawStream, Recording, Segment, Source
from keras_mmfusion.data.streams import steps_with_values
from keras_mmfusion.data.tables import headings
from keras_mmfusion.data.tables.columns import names_splits
from keras_mmfusion.data.tables.step_tables import StepTables
from keras_mmfusion.data.tables.table import FrameTable

_RATES = ("fs", "srate", "sr", "rate", "sfreq", "samplingrate", "samplerate", "samplingfrequency", "freq")


def is_mat(path: Path) -> bool:
    named = path.suffix.lower() == ".mat" or start_of(path, 6) == b"MATLAB"
    return named and path.is_file() and not path.with_suffix(".hea").exists()


def read_variables(path: Path, options: Options) -> dict[str, np.ndarray]:
    """The variables and the fields of structs, without the axes of length 1 that MATLAB adds to vectors."""
    if start_of(path, 10) == b"MATLAB 7.3":
        with open_hdf5(path) as file:
            keys: list[str] = []
            file.visit(keys.append)
            arrays = {key: file[key] for key in keys if hasattr(file[key], "shape") and not key.startswith("#")}
            limits.check_memory(2 * sum(array.nbytes for array in arrays.values()), options.memory_cap, f"'{path}'")
            return {key.rpartition("/")[2]: _squeezed(_from_hdf5(file, array)) for key, array in arrays.items()}
    extras.require("Reading .mat files", "formats", "scipy")
    from scipy import io

    try:
        limits.check_memory(
            sum(12 * np.prod(shape, dtype=float) for _, shape, _ in io.whosmat(path)), options.memory_cap, "It"
        )
        return dict(_fields({key: x for key, x in io.loadmat(path).items() if not key.startswith("__")}))
    except Exception as error:  # a damaged file can raise anything
        raise ValueError(f"'{path}' cannot be read as a MATLAB file: {error}") from error


def _from_hdf5(file: Any, array: Any) -> Any:
    values, kind = array[()].T, array.attrs.get("MATLAB_class")
    if kind == b"char":
        return np.array(["".join(map(chr, row)) for row in values])
    if kind == b"cell":
        cells = np.empty(values.size, object)
        for index, reference in enumerate(values.ravel()):
            cells[index] = _from_hdf5(file, file[reference])
        return cells
    return values


def _fields(variables: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    for name, value in variables.items():
        if value.dtype.names:
            yield from _fields(
                {field: value[field].item() if value.size == 1 else value[field] for field in value.dtype.names}
            )
        else:
            yield name, _squeezed(value)


def _squeezed(value: np.ndarray) -> np.ndarray:
    value = value.ravel() if value.ndim == 2 and 1 in value.shape else value
    if value.dtype.hasobject and all(np.size(cell) == 1 for cell in value.flat):
        value = np.array([np.ravel(cell)[0] for cell in value.flat])
    return np.char.strip(value) if value.dtype.kind == "U" else value


def _role(name: str, value: np.ndarray, options: Options) -> str | None:
    stated = {**dict.fromkeys(options.label_columns, "label"), str(options.group): "group", **(options.roles or {})}
    if name in stated or (value.dtype.kind == "U" and names_splits(value.tolist())):
        return stated.get(name, "split")
    if not options.label_columns and (name in ("y", "Y") or headings.hint(name)[0] == "label"):
        return "label"
    return role if (role := headings.hint(name.removesuffix("s"))[0]) != "label" else None


def _has_samples(value: np.ndarray) -> bool:
    return value.ndim == 3 or value.dtype.hasobject


def _holds_dataset(path: Path) -> bool:
    return is_mat(path) and any(map(_has_samples, read_variables(path, Options()).values()))


@register("mat_dataset", "MATLAB dataset", "dataset", _holds_dataset)
def read_dataset(path: Path, options: Options) -> Source:
    """Streams are arrays [samples, steps, features] or cells of [steps, features], beside vectors such as `labels`."""
    variables = read_variables(path, options)
    streams = {name: value for name, value in variables.items() if _has_samples(value) and options.wants(name)}
    roles = {name: _role(name, value, options) for name, value in variables.items() if not _has_samples(value)}
    wanted = ("id", "label", "split", "group")
    parts = {role: variables[name].tolist() for name, role in reversed(roles.items()) if role in wanted}
    count = len(parts.get("label") or next(iter(streams.values()), ()))
    source = Source("MATLAB dataset", list(streams), takes=["label", "group", "roles"])
    for name, value in streams.items():
        if value.ndim == 3 and value.shape[0] != count == value.shape[2]:  # MATLAB's habit: channels, steps, trials
            streams[name] = value = value.T if value.shape[0] < value.shape[1] else np.moveaxis(value, 2, 0)
            source.notes.say(f"{name!r} has its samples on the last axis, and is read as {value.shape[1]} steps each.")
        elif value.ndim == 3 and value.shape[2] > 4 * value.shape[1] < 65:
            source.notes.say(
                f"{name!r} is read as {value.shape[1]} steps of {value.shape[2]} features. Are they swapped?"
            )
    if sizes := {name: len(value) for name, value in (streams | parts).items() if len(value) != count}:
        raise ValueError(f"'{path}' has {count} samples, but the lengths {sizes}.")
    if "label" in parts and np.ndim(parts["label"]) == 1:  # MATLAB stores classes as doubles
        source.labels_are_cells, parts["label"] = True, list(map(str, parts["label"]))
    source.reading.columns["variables"] = {
        name: f"stream {name}" if name in streams else roles.get(name) or "unused" for name in variables
    }
    if unused := [name for name, role in roles.items() if role not in parts and len(variables[name]) == count]:
        source.notes.say(f"The variables {brief(unused)} are not used. `group` or `roles` gives them a use.")

    def sample(row: int) -> RawSample:
        steps = {name: np.asarray(value[row], "float32") for name, value in streams.items() if np.size(value[row])}
        steps = {name: values.T if values.shape[0] == 1 else values for name, values in steps.items()}
        found = {name: RawStream(values, steps_with_values(values)) for name, values in steps.items()}
        return RawSample(
            **{"id": None, **{role: cells[row] for role, cells in parts.items()}}, streams=found, file=str(path)
        )

    source.samples = map(sample, range(count))
    return source


@register("mat", "MATLAB", "recording", is_mat)
def read_recording(path: Path, name: str, tables: StepTables) -> Recording:
    """Matrices are streams, with the steps along their longer axis. A rate such as `fs` or a clock times them."""
    import polars as pl

    options, variables = tables.options, read_variables(path, tables.options)
    single = {key: value.item() for key, value in variables.items() if value.size == 1}
    arrays = {
        k: v.T if v.shape[0] < v.shape[-1] else v for k, v in variables.items() if v.size > 1 and not _has_samples(v)
    }
    arrays = {key: value for key, value in arrays.items() if value.dtype.kind in "biuf" or _role(key, value, options)}
    if not arrays:
        raise ValueError(f"'{path}' holds no matrix or vector of numbers, only {brief(list(variables))}.")
    facts = {
        _role(key, variables[key], options): f"{x:g}" if isinstance(x, float) else str(x) for key, x in single.items()
    }
    rates = {"".join(headings.words(key)): value for key, value in single.items()}
    streams: dict[str, RawStream] = {}
    segments: list[Segment] = []
    lengths = dict.fromkeys(sorted(map(len, arrays.values()), reverse=True))
    for steps in lengths:  # the arrays of one length are the columns of one table
        own = {key: value.reshape(steps, -1) for key, value in arrays.items() if len(value) == steps}
        names = {
            key: [f"{key}_{i + 1}" for i in range(x.shape[1])] if x.shape[1] > 1 else [key] for key, x in own.items()
        }
        columns = {column: own[key][:, i] for key in own for i, column in enumerate(names[key])}
        spellings = [f"{a}{b}" for key in own for rate in _RATES for a, b in ((rate, fold(key)), (fold(key), rate))]
        rate = next(
            (rates[key] for key in (*spellings, *(_RATES if steps == max(lengths) else ())) if key in rates), None
        )
        if rate and not any(headings.is_about_time(key) for key in own):
            columns = {"time (s)": np.arange(steps) / rate} | columns
        grouping = {key: own_names for key, own_names in names.items() if key not in headings.AXES}
        grouping |= {"signal": axes} if (axes := [key for key in own if key in headings.AXES]) else {}
        table = FrameTable(path, options.memory_cap, pl.DataFrame(columns))
        found = next(tables.recordings(table, name, own_labels=True, grouping=grouping))
        streams |= found.streams
        segments += [segment for segment in found.segments if segment.label is not None]
    whole = Segment(name, label=facts.get("label"), id=name, file=str(path))
    segments = [
        s._replace(group=s.group or facts.get("group"), split=s.split or facts.get("split"))
        for s in segments or [whole]
    ]
    return Recording(name, streams, segments)
