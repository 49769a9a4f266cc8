"""Reads an Empatica E4 session: a file for each sensor, with its start and its rate above the readings."""

import re
from pathlib import Path

import numpy as np

from keras_mmfusion.data.limits import check_memory
from keras_mmfusion.data.readers.registry import register, start_of, visible
from keras_mmfusion.data.source import RawStream, Recording
from keras_mmfusion.data.tables.step_tables import StepTables

_SENSORS = ("acc", "bvp", "eda", "hr", "ibi", "temp")
# Some published copies have the start as a date, in UTC.
_START = rb"(1\d{9}(\.\d*)?|\d{4}-\d\d-\d\d[ T][\d:.]+)"
_OPENING = re.compile(rb"(\xef\xbb\xbf)?" + _START + rb"( *, *IBI|( *, *\2)*[, ]*[\r\n]+\d\d?\d?(\.0*)?[\s,])")


def _is_sensor_file(path: Path) -> bool:
    return path.suffix.lower() == ".csv" and bool(_OPENING.match(start_of(path, 200)))


def _sensor(path: Path) -> str | None:
    return next((word for word in re.split(r"[\W_]+", path.stem.lower()) if word in _SENSORS), None)


def _matches(path: Path) -> bool:
    if path.is_dir():
        return any(inner.stem.lower() in _SENSORS and _is_sensor_file(inner) for inner in visible(path))
    return _is_sensor_file(path)


@register("empatica_e4", "Empatica E4", "recording", _matches, files_are_streams=True)
def read_e4(path: Path, name: str, tables: StepTables) -> Recording:
    files = [inner for inner in visible(path) if inner.stem.lower() in _SENSORS] if path.is_dir() else [path]
    streams = {}
    for file in files:
        sensor = _sensor(file) or _sensor(file.parent) or "signal"
        is_empty = not start_of(file).strip()  # as IBI.csv is if no beat was found
        if (path.is_file() or tables.options.wants(sensor)) and not is_empty:
            check_memory(10 * file.stat().st_size, tables.options.memory_cap, f"'{file}'")
            streams[sensor] = _read_sensor(file)
    tables.source.reading.columns.setdefault("rows", {"1": "start (Unix time)", "2": "rate", "3 on": "readings"})
    return Recording(name, streams)


def _read_sensor(path: Path) -> RawStream:
    import polars as pl

    try:
        lines = filter(None, (line.replace(b" ", b"").rstrip(b",") for line in path.read_bytes().splitlines()))
        cells = pl.read_csv(b"\n".join(lines), has_header=False, infer_schema=False)
        first = cells[0, 0]
        date = f"{first[:10]}T{first[10:].lstrip('T')}"
        start = np.datetime64(date, "us").astype("int64") / 1e6 if "-" in first else float(first)
        numbers = cells[1:].cast(pl.Float64).to_numpy()
        if cells[0, -1] == "IBI":  # each beat's time after the start, and its distance from the beat before
            return RawStream(numbers[:, 1:], None, ("value",), start + numbers[:, 0], str(path), "utc")
        rate, values = numbers[0, 0], numbers[1:]
        if not 0 < rate <= 1000 or np.isnan(values).any():
            raise ValueError("its second line must be a rate, and each later line a whole reading")
    except (pl.exceptions.PolarsError, ValueError, IndexError, TypeError) as error:
        raise ValueError(f"'{path}' is not a whole Empatica E4 file: {str(error).splitlines()[0]}") from error
    columns = ("x", "y", "z") if values.shape[1] == 3 else ("value",)
    return RawStream(values, None, columns, start + np.arange(len(values)) / rate, str(path), "utc")
