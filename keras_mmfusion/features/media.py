"""Decodes the sound and the pictures of local files, as a player would present them."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.features.optional import require
from keras_mmfusion.features.timing import on_screen

SAMPLE_RATE = 16_000
MAX_SECONDS = 600
# FFmpeg gets an open file and only these demuxers, so neither a name nor a playlist can make it open anything else.
_ONLY_THIS_FILE = {
    "format_whitelist": "mov,matroska,avi,asf,flv,mpeg,mpegts,ogg,wav,w64,aiff,caf,au,flac,mp3,aac,amr,nistsphere",
    "protocol_whitelist": "none",
}
# The formats whose header states the length. FFmpeg estimates that of the others.
_STATE_THEIR_LENGTH = ("mov", "matroska")
# Seconds by which stated and real times may differ.
_TOLERANCE = 0.5
# Seconds by which a frame may be late and yet follow the one before: containers round times, and codecs add delay.
_JITTER = 0.1


@dataclass(frozen=True)
class Clip:
    """A sound or video file, or the part of it from `start` to `end`, in seconds."""

    path: str | os.PathLike[str]
    start: float = 0.0
    end: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.stop:
            raise ValueError(f"A part of '{self.path}' cannot run from {self.start} s to {self.end} s.")

    @property
    def stop(self) -> float:
        return math.inf if self.end is None else self.end

    def __str__(self) -> str:
        return str(self.path) + ("" if self == Clip(self.path) else f"[{self.start:.10g}:{self.stop:.10g}]")


def as_clip(source: Any) -> Clip:
    if not isinstance(source, Clip | str | os.PathLike):
        raise ValueError(f"A clip is given by its file's path, not by a {type(source).__name__}.")
    return source if isinstance(source, Clip) else Clip(source)


def contents(clip: Clip) -> set[str]:
    """Which of "sound" and "picture" the file has. It reads only the header."""
    with _open(clip) as container:
        return {kind for kind in ("sound", "picture") if _track(container, kind)}


def read_sound(clip: Clip) -> np.ndarray | None:
    """The mean of the channels at 16 kHz, silent where the file has no sound. None if it has none, or only zeros."""
    with _open(clip) as container:
        if not (track := _track(container, "sound")):
            return None
        runs = _unbroken_runs(_decode(container, track, clip))
        stated = (container.duration or 0) / require("av").time_base
        filmed = _track(container, "picture") and container.format.name.startswith(_STATE_THEIR_LENGTH)
    if not runs:
        return None
    origin = _origin(runs[0][0])
    placed = [(round((start - origin) * SAMPLE_RATE), part) for start, part in runs]
    count = max(at + len(part) for at, part in placed)
    if filmed and (stated - clip.start - origin - _TOLERANCE) * SAMPLE_RATE > count:  # the picture runs on
        count = round((stated - clip.start - origin) * SAMPLE_RATE)
    samples = np.zeros(round(max(min(count, (clip.stop - clip.start - origin) * SAMPLE_RATE), 0)), "float32")
    for at, part in placed:
        part = part[max(-at, 0) : max(len(samples) - at, 0)]
        samples[max(at, 0) : max(at, 0) + len(part)] = part
    if not np.isfinite(samples).all():
        raise ValueError(f"The sound of '{clip}' has samples that are not finite.")
    return samples if samples.any() else None


def _unbroken_runs(frames: Iterator[tuple[float, Any]]) -> list[tuple[float, np.ndarray]]:
    """The start and the samples of each stretch with no gap, and with one rate and set of channels."""
    runs: list[tuple[float, Any, list[np.ndarray]]] = []
    end, form = -math.inf, None
    for time, frame in frames:
        before, form = form, (frame.format.name, frame.layout.name, frame.sample_rate)
        if time - end > _JITTER or form != before:
            end = time if time - end > _JITTER else end
            runs.append((end, require("av").AudioResampler("flt", rate=SAMPLE_RATE), []))
        runs[-1][2].extend(map(_mono, runs[-1][1].resample(frame)))
        end += frame.samples / frame.sample_rate
    empty = np.zeros(0, "float32")
    return [(start, np.concatenate([empty, *parts, *map(_mono, rest.resample(None))])) for start, rest, parts in runs]


def _origin(first: float) -> float:
    """Where a track is counted from: its first frame, unless that is so late that it would fall out of step."""
    return first if 0 < first <= _JITTER else 0.0


def _mono(frame: Any) -> np.ndarray:
    # FFmpeg's own mix of two equal channels is 3 dB louder than either.
    return frame.to_ndarray().reshape(frame.samples, -1).mean(axis=1)


def read_pictures(clip: Clip, rate: float, format: str, width: int | None = None) -> Iterator[tuple[np.ndarray, int]]:
    """Each upright picture that is on screen at a tick, and for how many ticks. `format` is "gray" or "rgb24"."""
    with _open(clip) as container:
        if not (track := _track(container, "picture")):
            return
        track.thread_type = "AUTO"
        scaler = require("av.video.reformatter").VideoReformatter()
        pixel_shape = float(track.sample_aspect_ratio or 1)
        for frame, ticks in on_screen(_with_ends(container, track, clip), rate):
            yield _upright(frame, scaler, pixel_shape, format, width), ticks


def _with_ends(container: Any, track: Any, clip: Clip) -> Iterator[tuple[float, Any]]:
    """Each frame, with the time at which it leaves the screen, counted from the clip's start."""
    previous, began, origin, length = None, 0.0, 0.0, clip.stop - clip.start
    for time, frame in _decode(container, track, clip):
        if previous is None:
            origin = _origin(time)
        else:
            yield min(time, length) - origin, previous
        previous, began = frame, time
    if previous is not None:
        duration = float(previous.duration * track.time_base or 1 / (track.guessed_rate or 25))
        _check_length(clip, end := min(began + duration, length))
        yield end - origin, previous


def _upright(frame: Any, scaler: Any, pixel_shape: float, format: str, width: int | None) -> np.ndarray:
    """Phones store the sensor's picture, and a matrix that turns or mirrors it: (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), "int32")[:5].tolist()
    turned = abs(b) > abs(a)
    size = np.array([frame.width * pixel_shape, frame.height])
    size = np.maximum(1, np.round(size if width is None else size * width / size[int(turned)])).astype(int)
    picture = scaler.reformat(frame, *size.tolist(), format=format, interpolation="AREA").to_ndarray()
    picture, across, down = (picture.swapaxes(0, 1), c, b) if turned else (picture, a, d)
    return np.ascontiguousarray(picture[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1])


@contextmanager
def _open(clip: Clip) -> Iterator[Any]:
    av = require("av")
    if not Path(clip.path).is_file():
        raise FileNotFoundError(f"There is no file '{clip.path}'.")
    try:
        with open(clip.path, "rb") as file, av.open(file, container_options=_ONLY_THIS_FILE) as container:
            if container.duration:
                seconds = container.duration / av.time_base
                _check_length(clip, min(seconds, clip.stop) - clip.start)
                if clip.start >= seconds or (clip.end or 0) > seconds + _TOLERANCE:
                    raise ValueError(f"'{clip}' runs past the end of its file, which lasts {seconds:.2f} s.")
            yield container
    except (av.FFmpegError, OSError) as error:
        raise ValueError(f"'{clip.path}' cannot be read as sound or video: {error.strerror}.") from error


def _track(container: Any, kind: str) -> Any:
    """The first sound or moving picture. A song's cover is not one."""
    tracks = container.streams.audio if kind == "sound" else container.streams.video
    cover = require("av.stream").Disposition.attached_pic
    return next((track for track in tracks if not track.disposition & cover), None)


def _decode(container: Any, track: Any, clip: Clip) -> Iterator[tuple[float, Any]]:
    """The frames with their times from the clip's start: from a little before it, up to the first past its end."""
    time_base = require("av").time_base
    origin, reached, time = (container.start_time or 0) / time_base, 0.0, 0.0
    # A sound decoder needs some frames to settle. MPEG streams have no index, so a seek would miss the keyframe.
    if clip.start > _TOLERANCE and not container.format.name.startswith("mpeg"):
        container.seek(int((origin + clip.start - _TOLERANCE) / track.time_base), stream=track)
    decoded, damage = False, None
    for packet in container.demux():
        if packet.pts is not None:
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        try:
            frames = packet.decode() if packet.stream.index == track.index else []
        except require("av").InvalidDataError as error:
            if track.type != "audio":
                raise
            frames, damage = [], error  # a tag, padding, or the seam of two files, which a player passes over
        for frame in frames:
            decoded = True
            time = time if frame.time is None else frame.time - origin - clip.start
            _check_length(clip, min(time, clip.stop - clip.start))
            yield time, frame
            if time >= clip.stop - clip.start:
                return
    if damage and not decoded:
        raise damage
    stated = (container.duration or 0) / time_base
    if container.format.name.startswith(_STATE_THEIR_LENGTH) and reached < stated - _TOLERANCE:
        raise ValueError(f"'{clip.path}' is cut short: it holds {reached:.1f} s of its {stated:.1f} s.")


def _check_length(clip: Clip, seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise ValueError(
            f"'{clip}' lasts more than {MAX_SECONDS} s, the limit for one sample. Take parts of it, with the "
            "columns 'start' and 'end' in a table, or with `mmf.features.Clip(path, start, end)`."
        )
