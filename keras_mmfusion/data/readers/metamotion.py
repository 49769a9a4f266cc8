"""Reads MbientLab's MetaMotion exports: a CSV file for each sensor, named after the recording and the sensor."""

import re
from pathlib import Path

from keras_mmfusion.data.readers.registry import open_table, register, start_of
from keras_mmfusion.data.source import Recording
from keras_mmfusion.data.tables.step_tables import StepTables

# Such as squat_MetaWear_2019-01-14T14.22.49.165_C42732BE255C_Accelerometer_12.500Hz_1.4.4.csv
_NAME = re.compile(r"(.+)_[0-9A-F]{12}_([A-Za-z ]+)(_.*)?")


def _matches(path: Path) -> bool:
    """A file that was renamed is read as any other log."""
    return bool(_NAME.fullmatch(path.stem)) and b"elapsed (s)" in start_of(path, 200).lower()


def _part(path: Path, number: int) -> str:
    return found[number] if (found := _NAME.fullmatch(path.stem)) else path.stem


@register("metamotion", "MetaMotion", "recording", _matches, recording_name=lambda path: _part(path, 1))
def read_metamotion(path: Path, name: str, tables: StepTables) -> Recording:
    sensor = _part(path, 2).lower().replace(" ", "_") if _NAME.fullmatch(path.stem) else "signal"
    if not tables.options.wants(sensor):
        return Recording(name, {})
    return next(tables.recordings(open_table(path, tables.options), name, sensor, own_labels=True))
