"""Reads EDF, EDF+ and BDF recordings with their annotations, through edfio."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion import extras
from keras_mmfusion.data import limits
from keras_mmfusion.data.readers.channels import Channel, join_channels
from keras_mmfusion.data.readers.registry import register, start_of
from keras_mmfusion.data.source import Recording, Segment, until_next
from keras_mmfusion.data.tables.step_tables import StepTables


def _matches(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() in (".edf", ".bdf") or start_of(path) == b"\xffBIOSEMI")


def _recording_name(path: Path) -> str:
    """Sleep-EDF keeps the stages of SC4001E0-PSG.edf in SC4001EC-Hypnogram.edf."""
    name, _, kind = path.stem.rpartition("-")
    if kind not in ("PSG", "Hypnogram"):
        return path.stem
    return name[:-1] if len(name) == 8 and name[:2] in ("SC", "ST") else name


@register("edf", "EDF", "recording", _matches, recording_name=_recording_name)
def read_edf(path: Path, name: str, tables: StepTables) -> Recording:
    extras.require("Reading EDF", "formats", "edfio")
    import edfio

    limits.check_memory(10 * path.stat().st_size, tables.options.memory_cap, f"'{path}'")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "(?i).*(incomplete data record|data records)")
            read: Any = edfio.read_bdf if start_of(path, 1) == b"\xff" else edfio.read_edf
            file = read(path, header_encoding="latin-1")
        if file.signals and not file.is_continuous:
            raise ValueError("its records have gaps between them (EDF+D)")
        channels = [Channel(s.label, s.sampling_frequency, s.physical_dimension, s.data) for s in file.signals]
        marks, patient = sorted(file.annotations, key=lambda mark: mark.onset), file.local_patient_identification
    except Exception as error:  # a damaged header can raise anything
        raise ValueError(f"'{path}' is not a whole, continuous EDF file: {error}") from error
    duration = file.duration if channels else np.inf
    if any(mark.duration for mark in marks):
        tables.source.notes.count("Annotations with no duration, left out", sum(not mark.duration for mark in marks))
        segments = [Segment(name, m.onset, m.onset + m.duration, m.text) for m in marks if m.duration]
    else:
        segments = until_next(name, [mark.onset for mark in marks], [mark.text for mark in marks], duration)
    if segments:
        tables.source.reading.columns.setdefault("annotations", {"text": "label"})
    code = (patient.split() or ["X"])[0]
    person = code if code.upper() != "X" and file.reserved.startswith(("EDF+", "BDF+")) else None
    segments = [segment._replace(group=person, file=str(path)) for segment in segments if segment.start < duration]
    return Recording(name, join_channels(channels, path, tables) if channels else {}, segments)
