"""Reads a recording of the Sensor Logger app: a folder with a CSV file for each sensor, timed in nanoseconds."""

from pathlib import Path

import numpy as np

from keras_mmfusion.data.readers.registry import open_table, register, start_of, visible
from keras_mmfusion.data.source import RawStream, Recording, until_next
from keras_mmfusion.data.tables.clocks import read_times
from keras_mmfusion.data.tables.step_tables import StepTables

_NOT_SENSORS = ("metadata", "annotation", "studymetadata", "network", "bluetooth", "bluetoothmetadata", "activity")


def _is_sensor_file(path: Path) -> bool:
    header, *rows = start_of(path, 2**12).lower().splitlines() or [b""]
    return path.suffix.lower() == ".csv" and b"seconds_elapsed" in header and b"time" in header and any(rows)


def _matches(path: Path) -> bool:
    names = {inner.name: inner for inner in visible(path)}
    usual = {"Metadata.csv", "Annotation.csv", "Accelerometer.csv", "Gyroscope.csv"} & names.keys()
    return bool(usual) and any(map(_is_sensor_file, names.values()))


@register("sensor_logger", "Sensor Logger", "recording", _matches)
def read_sensor_logger(path: Path, name: str, tables: StepTables) -> Recording:
    streams: dict[str, RawStream] = {}
    for file in filter(_is_sensor_file, visible(path)):
        if (sensor := file.stem.lower()) not in _NOT_SENSORS and tables.options.wants(sensor):
            streams |= next(tables.recordings(open_table(file, tables.options), name, sensor)).streams
    if not _is_sensor_file(path / "Annotation.csv"):
        return Recording(name, streams)
    table = open_table(path / "Annotation.csv", tables.options)
    time, text = table.require(["time", "text"])
    starts = read_times(table, time, tables.options, None).seconds[table.filled].tolist()
    tables.source.reading.columns.setdefault("annotations", {text: "label, until the next annotation"})
    last = max((float(np.max(stream.times)) for stream in streams.values() if stream.times is not None), default=0)
    segments = until_next(name, starts, table.texts(text), np.inf)
    return Recording(name, streams, [segment for segment in segments if segment.label and segment.start < last])
