"""Reads CMU-MultimodalSDK's computational sequences: a file for each stream, and one of labelled intervals."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_mmfusion.data.names import as_text
from keras_mmfusion.data.options import CUTTING, Options
from keras_mmfusion.data.readers.hdf5 import files_of, open_hdf5
from keras_mmfusion.data.readers.registry import register
from keras_mmfusion.data.readers.sentiment import MOSEI_LABELS, STREAMS, sentiment_source, video_of
from keras_mmfusion.data.readers.split_table import stated_splits
from keras_mmfusion.data.readers.word_vectors import NO_VECTORS, WordVectors
from keras_mmfusion.data.recordings import cut
from keras_mmfusion.data.source import Cut, Findings, RawStream, Segment, Source

_KINDS = {"text": "wordvec|glove|bert", "audio": "covarep|smile", "vision": "facet|openface", "words": "words"}
_PAUSE = "sp"


class _Sequence:
    def __init__(self, path: Path) -> None:
        self.path = path
        with open_hdf5(path) as file:
            self.root = next(iter(file))
            self.recordings = dict.fromkeys(file[self.root]["data"])
            stated = file[self.root].get("metadata/dimension names")
            self.stated_names = "" if stated is None else as_text(np.ravel(stated[()])[0])
        if not self.recordings:
            raise ValueError(f"'{path}' holds no recordings.")
        self.title = re.sub(r"[\W_]", "", f"{self.root} {path.stem}".lower())
        first = self.read(next(iter(self.recordings))).values
        self.has_words, self.width = first.dtype.kind == "U", first.shape[1]

    def read(self, recording: str) -> RawStream:
        with open_hdf5(self.path) as file:
            entry = file[self.root]["data"][recording]
            values, times = np.atleast_1d(entry["features"][()]), np.reshape(entry["intervals"][()], (-1, 2))
        if values.dtype.kind in "SO":
            values = np.array([as_text(word) for word in values.ravel()], str).reshape(values.shape)
        if values.ndim == 1 and len(times) in (1, len(values)) and len(values):
            values = values.reshape(len(times), -1)
        if len(values) != len(times):
            raise ValueError(
                f"Recording '{recording}' in '{self.path}' has {len(values)} rows for {len(times)} intervals."
            )
        return RawStream(values, times=times.astype("float64"), file=str(self.path))

    def label_names(self) -> Sequence[str] | None:
        with contextlib.suppress(ValueError, TypeError):
            if len(names := json.loads(self.stated_names)) == self.width > 1 and isinstance(names, list):
                return [str(name) for name in names]
        return MOSEI_LABELS if self.width == len(MOSEI_LABELS) else None


@register("csd", "CMU-MultimodalSDK .csd files", "dataset", lambda path: bool(files_of(path, "csd")))
def read_csd(path: Path, options: Options) -> Source:
    files = [_Sequence(file) for file in files_of(path, "csd")]
    labels = [file for file in files if "label" in file.title]
    if len(labels) > 1:
        raise ValueError(
            f"There are several label files: {[file.path.name for file in labels]}. Keep one in the folder."
        )
    named = _name_streams([file for file in files if file not in labels])
    words = named.get("words")
    streams = {name: file for name, file in named.items() if not file.has_words}
    notes, vectors = Findings(), None
    if options.word_vectors is not None:
        if not words:
            raise ValueError("`word_vectors` needs a .csd file of words.")
        vocabulary = {word for key in words.recordings for word in words.read(key).values.ravel().tolist()}
        vectors = WordVectors(options.word_vectors, vocabulary, notes)
        streams = {"text": words} | {name: file for name, file in streams.items() if name != "text"}
    elif words and "text" not in streams and options.wants("text"):
        notes.say(NO_VECTORS)
    if not streams:
        raise ValueError("There is no .csd file of features: give the folder that holds them and the labels.")
    if options.align_to not in (None, *named, *streams):
        raise ValueError(f"`align_to` must be one of {list(named | streams)}, but is {options.align_to!r}.")
    if labels and options.labelled and options.split is None:
        notes.say("A .csd file names no splits, so they are drawn by video. Give `split` for the published ones.")

    def read(recording: str) -> dict[str, RawStream]:
        wanted = {name: file for name, file in streams.items() if options.wants(name) and file is not words}
        found = {name: file.read(recording) for name, file in wanted.items() if recording in file.recordings}
        if words and recording in words.recordings and len((spoken := words.read(recording)).values):
            # Pauses leave the words, and every stream that has a step for each of them.
            keep = spoken.values[:, 0] != _PAUSE
            for name, steps in found.items():
                if np.array_equal(np.asarray(steps.times), np.asarray(spoken.times)):
                    found[name] = steps.rows(keep)
            found["words"] = spoken = spoken.rows(keep)
            if vectors:
                found["text"] = spoken._replace(values=vectors(spoken.values[:, 0].tolist()))
        return found

    def samples() -> Iterator[Cut]:
        recordings = {key: None for file in labels or streams.values() for key in file.recordings}
        unlabelled = {key for file in streams.values() for key in file.recordings} - recordings.keys()
        notes.count("Recordings with no labelled interval, left out", len(unlabelled))
        # The published folds leave some videos out.
        if listed := {video_of(name) or name for name in stated_splits(options)}:
            omitted = {key for key in recordings if (video_of(key) or key) not in listed}
            notes.count("Recordings that `split` does not list, left out", len(omitted))
            recordings = {key: None for key in recordings if key not in omitted}
        for key in sorted(recordings, key=lambda key: (video_of(key) or key, len(key), key)):
            if segments := _segments(key, labels[0].read(key) if labels else None):
                yield from cut(read(key), segments, options, source, strict=False)

    source = sentiment_source(
        "CMU-MultimodalSDK .csd files",
        list(streams),
        samples(),
        notes,
        aligned=options.align_to is not None,
        label_names=labels[0].label_names() if labels else None,
        takes=[*CUTTING, "word_vectors"],
        sentiment=bool(labels and re.search("mosi|mosei|opinion|alllabels", labels[0].title)),
    )
    return source


def _name_streams(files: list[_Sequence]) -> dict[str, _Sequence]:
    """A file that is the only one of its kind is "text", "audio", "vision" or "words". Others keep their names."""
    named: dict[str, _Sequence] = {}
    for name in (*STREAMS, "words"):
        found = [file for file in files if file.has_words == (name == "words")]
        found = found if name == "words" and len(found) == 1 else [f for f in found if re.search(_KINDS[name], f.title)]
        if len(found) == 1 and found[0] not in named.values():
            named[name] = found[0]
    for file in files:
        if file not in named.values() and named.setdefault(file.path.stem, file) is not file:
            raise ValueError(f"'{file.path}' and '{named[file.path.stem].path}' would give streams of one name.")
    return named


def _segments(key: str, labels: RawStream | None) -> list[Segment]:
    video = video_of(key)
    if labels is None or labels.times is None:
        return [Segment(key, group=video or key, id=key)]
    if video and len(labels.values) == 1:  # the SDK has cut it already
        return [Segment(key, label=labels.values[0], group=video, id=key, file=labels.file)]
    return [
        Segment(key, start, end, label, group=video or key, id=f"{key}[{number}]", file=labels.file)
        for number, ((start, end), label) in enumerate(zip(labels.times.tolist(), labels.values, strict=True))
    ]
