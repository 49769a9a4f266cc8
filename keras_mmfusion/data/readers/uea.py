"""Reads the .ts files of the UEA archive, aeon and sktime: a line for each sample, a colon between channels."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_mmfusion.data import limits
from keras_mmfusion.data.names import positions
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.registry import is_binary, register, visible
from keras_mmfusion.data.source import RawSample, RawStream, Source
from keras_mmfusion.data.streams import steps_with_values


def _files(path: Path) -> list[Path]:
    """A folder of the archive also has copies of equal length, such as Name_eq_TRAIN.ts."""
    files = [file for file in (visible(path) or [path]) if file.suffix.lower() == ".ts" and not is_binary(file)]
    return [file for file in files if not re.search("_(eq|nmv)_", file.name)] or files


def _split(path: Path) -> str | None:
    found = re.search(r"(?i)(?:^|[_.-])(train|valid|val|test)$", path.stem)
    return found and found[1].lower()


@register("uea", "UEA .ts files", "dataset", lambda path: bool(_files(path)))
def read_uea(path: Path, options: Options) -> Source:
    files = sorted(_files(path) or [path], key=lambda file: _split(file) != "train")
    if len(files) > 1 and len({_split(file) for file in files} - {None}) < len(files):
        raise ValueError(f"'{path}' holds the .ts files of several sets. Give each set a folder.")
    source = Source("UEA .ts files", takes=["columns"], draws_valid=len(files) > 1)
    source.samples = (sample for file in files for sample in _samples(file, len(files) > 1, options, source))
    return source


def _samples(path: Path, has_split: bool, options: Options, source: Source) -> Iterator[RawSample]:
    header: dict[str, list[str]] = {}
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(16 * limits.MAX_LINE_BYTES), ""), 1):
            if not (line := line.strip()) or line.startswith(("#", "%")):
                continue
            if "data" not in header:
                tag, *words = line.split()
                header[tag.lower().removeprefix("@")] = words
                continue
            stated = {tag: "".join(values[:1]).lower() == "true" for tag, values in header.items()}
            labelled = stated.get("classlabel") or stated.get("targetlabel")
            source.task = "regression" if stated.get("targetlabel") else "classification"
            channels = re.split(r":(?![^(]*\))", line) if stated.get("timestamps") else line.split(":")
            label = channels.pop().strip() if labelled else None
            try:
                classes = header["classlabel"][1:] if stated.get("classlabel") else []
                if classes and str(label).lower() not in map(str.lower, classes):
                    raise ValueError(f"it ends in {str(label)[:20]!r}, which is not one of the @classLabel values")
                values = _values(channels, bool(stated.get("timestamps")))
                target = float(label or "") if stated.get("targetlabel") else label
            except ValueError as error:
                raise ValueError(f"Line {number} of '{path}' is not a whole sample: {error}") from error
            split = _split(path) if has_split else None
            yield RawSample(None, _streams(values, options, source), target, split, file=str(path))
    if "data" not in header:
        raise ValueError(f"'{path}' is not a .ts file: it has no @data line.")


def _values(channels: list[str], stamped: bool) -> np.ndarray:
    """[steps, channels], with NaN where a channel has no value."""
    if stamped:
        pairs = [dict(re.findall(r"\(([^(]*),([^,]*?)\)", channel)) for channel in channels]
        stamps = sorted(
            {stamp for own in pairs for stamp in own},
            key=lambda s: (float(s), "") if re.fullmatch(r"[\d. ]+", s) else (0, s),
        )
        channels = [",".join(own.get(stamp, "?") for stamp in stamps) for own in pairs]
    columns = [
        np.array(channel.replace("?", "nan").split(",") if channel.strip() else [], "float32") for channel in channels
    ]
    values = np.full((max(map(len, columns)), len(columns)), np.nan, "float32")
    for index, column in enumerate(columns):
        values[: len(column), index] = column
    return values


def _streams(values: np.ndarray, options: Options, source: Source) -> dict[str, RawStream]:
    """The format does not say which channels belong together, and fusion needs two streams: they are the halves."""
    names, streams = [f"dim_{index}" for index in range(values.shape[1])], {}
    groups = options.columns or (options.like and options.like.feature_names)
    if not groups and (half := len(names) // 2):
        groups = {"first": names[:half], "second": names[half:]}
        source.notes.say("The channels' first and second half are the streams. `columns` groups them otherwise.")
    for stream, own in (groups or {"signal": names}).items():
        chosen = positions([f"dim_{name}" if str(name).isdigit() else name for name in own], names, "The file")
        part = values[:, chosen]
        streams[stream] = RawStream(part, steps_with_values(part), tuple(names[i] for i in chosen), keeps_holes=True)
    return streams
