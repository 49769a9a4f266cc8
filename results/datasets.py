"""The five data sets, as the presets take them. Extracted features are kept in results/.data."""

import csv
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

import keras_mmfusion as mmf
from keras_mmfusion import features
from keras_mmfusion.data import Dataset
from keras_mmfusion.data.splitting import SPLITS

KEPT = Path(__file__).parent / ".data"
_EXERCISES = (
    "knee rolling",
    "bridging",
    "pelvic tilt",
    "the clam",
    "repeated extension in lying",
    "prone punches",
    "superman",
)
_ACTIVITIES = (
    "sitting",
    "standing",
    "lying on the back",
    "lying on the right side",
    "climbing stairs",
    "descending stairs",
    "standing in a lift",
    "moving in a lift",
    "walking in a car park",
    "walking on a flat treadmill",
    "walking on an inclined treadmill",
    "running on a treadmill",
    "using a stepper",
    "using a cross trainer",
    "cycling horizontally",
    "cycling upright",
    "rowing",
    "jumping",
    "playing basketball",
)
_RAVDESS_FRAME_RATE = 29.97


def source(name: str) -> Path:
    if "MMFUSION_SHARED" not in os.environ:
        raise SystemExit(f"Set MMFUSION_SHARED to a folder that has data/{name}. The cards in zoo/ give its layout.")
    return Path(os.environ["MMFUSION_SHARED"], "data", name)


def mosi(text: features.Extractor) -> Dataset:
    """The transcripts are in capitals, so `text` should lower their case."""
    files = [dict(np.load(source("mosi") / f"{split}.npz")) for split in SPLITS]

    def joined(key: str) -> list:
        return [row for file in files for row in file[key]]

    sentences = list(map(str, joined("raw_text")))
    inputs = {"text": text(sentences)}
    for name in ("timing", "audio"):
        inputs[name] = [steps[:length] for steps, length in zip(joined(name), joined(f"{name}_lengths"), strict=True)]
    split = np.repeat(SPLITS, [len(file["label"]) for file in files])
    options = {"split": split, "ids": joined("id"), "text": sentences, "extractors": {"text": text}}
    return mmf.data.from_arrays(inputs, joined("label"), sentiment=True, class_names=["sentiment"], **options)


def _ravdess() -> Dataset:
    """The set has each clip's sound and face points, but not its picture."""
    folder = source("ravdess")
    with (folder / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    voice, face = features.Speech("openai/whisper-small", layer=6, rate=10, normalize=True), features.Landmarks(rate=15)
    with np.load(folder / "landmarks.npz") as file:
        points = dict(zip(file["names"], np.split(file["points"], file["offsets"][1:-1]), strict=True))
    ids = [Path(row["file"]).stem for row in rows]
    faces = [
        face.normalize(features.resample(points[name], np.arange(len(points[name])) / _RAVDESS_FRAME_RATE, face.rate))
        for name in ids
    ]
    labels, groups, split = ([row[column] for row in rows] for column in ("label", "speaker", "split"))
    inputs = {"voice": voice([folder / row["file"] for row in rows]), "face": faces}
    extractors = {"voice": voice, "face": face}
    return mmf.data.from_arrays(inputs, labels, groups=groups, split=split, ids=ids, extractors=extractors)


def kept(name: str, make: Callable[[], Dataset]) -> Dataset:
    if not (KEPT / name).exists():
        make().save(KEPT / name)
    return mmf.data.load(KEPT / name)


_MAKERS: dict[str, Callable[[], Dataset]] = {
    "watch": lambda: mmf.data.load("watch"),
    "mex": lambda: mmf.data.load(source("mex_mini"), keep_zeros=False, class_names=_EXERCISES),
    "dsads": lambda: mmf.data.load(source("dsads"), class_names=_ACTIVITIES),
    "mosi": lambda: kept("mosi", lambda: mosi(features.Text("FacebookAI/roberta-base", layer=8, lowercase=True))),
    "ravdess": lambda: kept("ravdess", _ravdess),
}
NAMES = tuple(_MAKERS)


@cache
def load(name: str) -> Dataset:
    return _MAKERS[name]()
