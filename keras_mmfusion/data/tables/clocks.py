"""Turns a column of numbers, clock times or dates into seconds. Polars and pandas parse the text."""

import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_mmfusion.data.options import SECONDS, Options
from keras_mmfusion.data.source import Notation
from keras_mmfusion.data.tables import headings
from keras_mmfusion.data.tables.table import FrameTable, Table
from keras_mmfusion.data.timed_stream import usual_gap

_DAY = SECONDS["days"]
_SERIALS_OF_1970 = (25569, 719529)
_USUAL_MINUTES = (2, 3, 5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720, 1440)
_OF_DAY = re.compile(r"(\d+ days?|(\d+ days? )?\d+:\d\d(:\d\d)?([.,:]\d+)?)( ?[ap]m)?", re.IGNORECASE)
_DATE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}\b|\d{4}-?\d\d-?\d\d[T_]\d|\d{14}$|(?=.*\d:\d\d|.*\b\d{4}\b).*\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\d",
    re.IGNORECASE,
)
_ZONE = re.compile(r"\d:\d\d.*(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$", re.IGNORECASE)
_TIME_OF_DAY = "time of day", Notation("durations")
# Fractions after a comma or a colon, and dates as they stand in files' names.
_SPELLINGS = {r"(:\d\d),(\d)|(:\d\d:\d\d):(\d)": "$1$3.$2$4", r"_(\d\d)[-:.]?(\d\d)[-:.]?(\d\d)": " $1:$2:$3"}


class Times(NamedTuple):
    """`clock` is as for a `RawStream`, and `meaning` says it in words."""

    seconds: np.ndarray
    clock: str
    meaning: str
    notation: Notation = Notation()


def is_time_text(cell: str) -> bool:
    return bool(_OF_DAY.fullmatch(cell) or _DATE.match(cell))


def is_date_only(cell: str) -> bool:
    return bool(_DATE.match(cell)) and not re.search(r"[:_]|\d{6}$", cell)


def is_of_day(cell: str) -> bool:
    return bool(_OF_DAY.fullmatch(cell))


def epoch_unit(values: np.ndarray) -> str | None:
    """The unit in which these numbers are moments of 1999 to 2049, if there is one."""
    low, high = np.fmin.reduce(values, None, initial=np.inf), np.fmax.reduce(values, None, initial=-np.inf)
    return next((u for u in ("s", "ms", "us", "ns") if 9.2e8 < low * SECONDS[u] <= high * SECONDS[u] < 2.5e9), None)


def read_times(table: Table, name: str, options: Options, owner: str | None, date: str | None = None) -> Times:
    """A column's times, with NaN for an empty cell. `date` is a column that holds each row's day."""
    import polars as pl

    if table.is_numeric(name):
        unit = headings.time_unit(name, table.units.get(name, "")) or options.for_stream("time_unit", owner)
        parts = {headings.words(other): other for other in table.names[:20]}
        if headings.words(name) in (("second",), ("sec",)) and ("hour",) in parts:
            minute = table.require([parts.get(("min",), "minute")])
            return Times(table.numbers([parts["hour",], *minute, name]) @ [3600, 60, 1], "of day", *_TIME_OF_DAY)
        return from_numbers(table.numbers([name])[:, 0], unit, options, f"The column {name!r} of '{table.path}'")
    cells = table.frame[name].cast(pl.String).str.strip_chars().replace("", None).replace("NaT", None)
    cells = table.frame[date].str.strip_chars() + " " + cells if date else cells
    first = cells.drop_nulls().first() or ""
    for pattern, usual in _SPELLINGS.items():
        cells = cells.str.replace(pattern, usual) if is_of_day(first) or re.search("[,_]|:.*:.*:", first) else cells
    if is_of_day(first):
        times = Times(_of_day(cells), "seconds" if "day" in first else "of day", *_TIME_OF_DAY)
    else:
        times = _dates(cells, first, options, f"column {name!r} of '{table.path}'")
    for row in np.flatnonzero(np.isnan(times.seconds) & cells.is_not_null().to_numpy())[:1].tolist():
        raise ValueError(
            f"{cells[row]!r} in {table.place(row, name)} is not a time like the others: "
            "expected a number, 01:02:03.5, or a date such as 2024-12-31 01:02:03.5."
        )
    return times


def from_numbers(values: np.ndarray, unit: str | None, options: Options, place: str) -> Times:
    known = values if np.isfinite(values).all() else values[np.isfinite(values)]
    if not len(known):
        return Times(values, "unknown", "numbers")
    # The years 2000 to 2050, in the days of a spreadsheet or of MATLAB.
    origin = next((day for day in _SERIALS_OF_1970 if day + 10957 < known.min() <= known.max() < day + 29431), None)
    if origin and unit == "days":
        return _local(np.round((values - origin) * _DAY, 3), options, "spreadsheet dates")
    if origin and unit is None:
        gap = usual_gap(np.sort(known[:5000]))
        is_fine = np.abs(known - np.round(known, 3)).max() > 1e-7
        if is_fine or (len(known) > 2 and np.isclose(gap * 1440, _USUAL_MINUTES, rtol=0.01).any()):
            raise ValueError(
                f"{place} has times such as {known[0]}, which may be a spreadsheet's dates or MATLAB's. "
                "Give time_unit='days' (--time-unit) if they are, or else their unit."
            )
    if (epoch := epoch_unit(known)) and unit in (None, epoch):
        return Times(values / round(1 / SECONDS[epoch]), "utc", f"Unix time in {epoch}", Notation(epoch))
    if unit is None:
        return Times(values, "unknown", "taken as seconds")
    seconds = values / round(1 / SECONDS[unit]) if SECONDS[unit] < 1 else values * SECONDS[unit]
    return Times(seconds, "seconds", unit, Notation(unit))


def from_array(times: Any, options: Options, owner: str | None, place: str) -> Times:
    """From numbers, text, or the dates and durations of NumPy, pandas and Python."""
    zoned = hasattr(getattr(times, "dtype", None), "tz")  # which NumPy would turn into objects, one by one
    array = times if zoned else np.asarray(times)
    if array.dtype.kind in "biuf" or not array.size:
        return from_numbers(np.asarray(array, "float64"), options.for_stream("time_unit", owner), options, place)
    import pandas as pd
    import polars as pl

    index = pd.Index(array if zoned else array.ravel()).infer_objects()
    if isinstance(index, pd.TimedeltaIndex):
        found = Times(index.total_seconds().to_numpy(), "seconds", "durations", Notation("durations"))
    elif isinstance(index, pd.DatetimeIndex):
        seconds = (index.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        found = _zoned(seconds, index.tz) if index.tz else _local(seconds, options, "dates")
    else:
        texts = pl.DataFrame({"time": list(map(str, index))})
        found = read_times(FrameTable(Path(place), np.inf, texts), "time", options, owner)
    return found._replace(seconds=found.seconds.reshape(array.shape))


def past_midnight(seconds: np.ndarray) -> np.ndarray:
    """Times of day that run on into the next, or back into the one before."""
    return seconds - _DAY * np.append(0, np.cumsum(np.round(np.diff(seconds) / _DAY)))


def _of_day(cells: Any) -> np.ndarray:
    """With two parts only, a time with a fraction is minutes and seconds, and one without is hours and minutes."""
    import polars as pl

    parsed = cells.str.to_time("%H:%M:%S%.f", strict=False, cache=False)
    if parsed.null_count() == cells.null_count():
        return parsed.cast(pl.Int64).to_numpy() / 1e9
    import pandas as pd

    cells = cells.str.replace(r"^(\d+:\d\d\.\d+)$", "0:$1").str.replace(r"^(\d+:\d\d)$", "$1:00")
    if cells.str.contains("(?i)[ap]m").any():
        return _parse("1970-01-01 " + cells, day_first=False)
    return pd.to_timedelta(cells.to_list(), errors="coerce").total_seconds().to_numpy()


def _dates(cells: Any, first: str, options: Options, place: str) -> Times:
    zoned = cells.str.contains("(?i)" + _ZONE.pattern) if _ZONE.search(first) else None
    if zoned is not None and not zoned.all():
        raise ValueError(f"Some dates in {place} name a time zone and others do not. Write them all alike.")
    if options.day_first is not None or not re.match(r"\d\d?[-/.]\d\d?[-/.]", first):
        seconds = _parse(cells, bool(options.day_first) and not re.match(r"\d{4}", first))
    else:
        fields = cells.str.extract_groups(r"^(\d+)\D(\d+)").struct.unnest().cast(int)
        lead, second = fields.max().row(0)
        # Dates with points have the day first wherever they are used.
        day_first = lead > 12 or (second <= 12 and "." in first[:3])
        if not day_first and second <= 12 and (fields["1"] != fields["2"]).any():
            raise ValueError(
                f"Dates such as {first!r} in {place} may have the day or the month first. "
                "Give day_first=True or False (--day-first, --month-first)."
            )
        seconds = _parse(cells, day_first)
    if zoned is None:
        return _local(seconds, options, "dates")
    offset = re.search(r"([-+]\d\d):?(\d\d)?$", first)
    return _zoned(seconds, f"{offset[1]}:{offset[2] or '00'}" if offset else "UTC")


def _zoned(seconds: np.ndarray, zone: Any) -> Times:
    return Times(seconds, "utc", "dates with a zone", Notation("dates", zone))


def _parse(cells: Any, day_first: bool) -> np.ndarray:
    """Seconds since 1970, with dates that name no zone taken as UTC."""
    import polars as pl

    first = cells.drop_nulls().first()
    if iso := re.fullmatch(r"\d{4}([-/])\d\d\1\d\d([T ])\d\d:\d\d:\d\d(?:\.\d+)?(Z|[-+]\d\d:\d\d)?", first):
        format = f"%Y{iso[1]}%m{iso[1]}%d{iso[2]}%H:%M:%S%.f{'%#z' if iso[3] else ''}"
        parsed = cells.str.to_datetime(format, strict=False, time_unit="us", cache=False)
        if parsed.null_count() == cells.null_count():
            return parsed.cast(pl.Int64).to_numpy() / 1e6
    import pandas as pd

    texts = np.array(cells.to_list(), object)
    seconds = np.full(len(texts), np.nan)
    with warnings.catch_warnings(action="ignore"):
        # The first date's format is quick, and each date that it does not fit is then parsed alone.
        for how in (None, "mixed"):
            rest = np.isnan(seconds)
            dates = pd.to_datetime(texts[rest], format=how, dayfirst=day_first, utc=True, errors="coerce")
            seconds[rest] = (dates - pd.Timestamp(0, tz="UTC")).total_seconds()
    return seconds


def _local(seconds: np.ndarray, options: Options, meaning: str) -> Times:
    if options.time_zone is None:
        return Times(seconds, "local", meaning, Notation("dates"))
    import pandas as pd

    naive = pd.to_datetime(np.round(seconds * 1e6), unit="us")
    try:
        zoned = naive.tz_localize(options.time_zone, ambiguous="infer")
    except (ValueError, KeyError) as error:
        raise ValueError(f"The dates do not suit time_zone={options.time_zone!r}: {error}") from error
    utc = (zoned - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy()
    return Times(utc, "utc", f"{meaning} in {options.time_zone}", Notation("dates", options.time_zone))
