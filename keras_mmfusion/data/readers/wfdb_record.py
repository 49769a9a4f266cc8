"""Reads PhysioNet's WFDB records with their annotations, through the wfdb package."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion import extras
from keras_mmfusion.data import limits
from keras_mmfusion.data.readers.channels import Channel, join_channels
from keras_mmfusion.data.readers.registry import has_suffix, register
from keras_mmfusion.data.source import Recording, Segment, until_next
from keras_mmfusion.data.tables.step_tables import StepTables

_ANNOTATORS = ("atr", "apn", "st")


@register("wfdb", "WFDB", "recording", has_suffix(".hea"))
def read_wfdb(path: Path, name: str, tables: StepTables) -> Recording:
    extras.require("Reading WFDB", "formats", "wfdb")
    import wfdb

    options, base = tables.options, str(path.resolve().with_suffix(""))
    annotators = [own for own in (*options.label_columns, *_ANNOTATORS) if Path(f"{base}.{own}").is_file()]
    try:
        header = wfdb.rdheader(base)
        limits.check_memory(24 * (header.sig_len or 0) * header.n_sig, options.memory_cap, "It")
        record = wfdb.rdrecord(base, smooth_frames=False)
        marks = wfdb.rdann(base, annotators[0]) if annotators and options.labelled else None
    except Exception as error:  # a damaged record can raise anything
        raise ValueError(f"'{path}' cannot be read as a WFDB record: {error}") from error
    described = zip(record.sig_name, record.samps_per_frame, record.units, record.e_p_signal, strict=True)
    channels = [Channel(own or "signal", record.fs * steps, unit, values) for own, steps, unit, values in described]
    segments = _segments(marks, name, record.fs, record.sig_len / record.fs, tables) if marks else []
    return Recording(name, join_channels(channels, path, tables), segments)


def _segments(marks: Any, name: str, rate: float, duration: float, tables: StepTables) -> list[Segment]:
    """Rhythms, such as "(AFIB", and stages last until the next. A beat reaches halfway to its neighbours."""
    times, symbols = marks.sample / (marks.fs or rate), np.array(marks.symbol)
    notes = np.array([note.strip("\0 ") for note in marks.aux_note])
    if not len(times):
        return []
    rhythms = np.char.startswith(notes, "(")
    beats = not rhythms.any() and len(times) > 1 and np.median(np.diff(times)) < 3
    if beats:
        keep, labels, meaning = ~np.isin(symbols, list('~|"+[]!x')), symbols, "the label of a beat"
    else:
        keep, meaning = rhythms if rhythms.any() else np.ones(len(times), bool), "label, until the next"
        labels = np.where(notes != "", np.char.lstrip(notes, "("), symbols)
    tables.source.reading.columns.setdefault("annotations", {marks.extension: meaning})
    times = times[keep]
    starts = np.append(0, (times[1:] + times[:-1]) / 2)[: len(times)] if beats else times
    return until_next(name, starts.tolist(), labels[keep].tolist(), duration)
