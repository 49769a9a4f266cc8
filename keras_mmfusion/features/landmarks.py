"""Video as the 68 points of a face."""

import os
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.features.cache import file_digest
from keras_mmfusion.features.extractor import Extractor
from keras_mmfusion.features.media import Clip, read_pictures
from keras_mmfusion.features.optional import require
from keras_mmfusion.features.timing import check_rate

POINTS = 68
_USUAL_FILE = "/usr/share/dlib/shape_predictor_68_face_landmarks.dat"
_USUAL_DIGEST = "fbdc2cb80eb9aa7a758672cbfdda32ba6300efe9b6e6c7a299ff7e736b11b92f"
_MAX_WIDTH = 4096


@dataclass(frozen=True)
class Landmarks(Extractor):
    """The largest face's 68 points from dlib, centred and scaled: 136 numbers a step. A step with no face is masked.

    Args:
        rate: Steps a second. Each is the frame that is on screen at that moment.
        width: The frame's width, in pixels, for the search. A face must then be about 80 pixels wide or more.
        predictor: A dlib shape predictor of 68 points. The default is dlib's own, which is for non-commercial use:
            the file that MMFUSION_LANDMARKS names, or else that of Debian's libdlib-data.
        digest: The SHA-256 of `predictor`, which the config records.
    """

    kind = "landmarks"
    reads = "picture"

    rate: float = 30
    width: int = 400
    predictor: str | None = None
    digest: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_rate(self.rate, 120)
        if checks.positive("width", self.width) > _MAX_WIDTH:
            raise ValueError(f"`width` must be at most {_MAX_WIDTH}, but is {self.width}.")
        if self.predictor is not None:
            object.__setattr__(self, "predictor", os.path.abspath(str(self.predictor)))

    @staticmethod
    def normalize(points: np.ndarray) -> np.ndarray:
        """From [frames, 68, 2] to x0, y0, x1, ... around each frame's mean, at a root-mean-square distance of 1."""
        points = np.asarray(points, "float64")
        if points.shape[1:] != (POINTS, 2):
            raise ValueError(f"The points must have shape [frames, {POINTS}, 2], but have {points.shape}.")
        centred = (points - points.mean(axis=1, keepdims=True)).reshape(-1, 2 * POINTS)
        size = np.linalg.norm(centred, axis=1, keepdims=True) / np.sqrt(POINTS)
        return (centred / np.where(size > 0, size, np.nan)).astype("float32")

    def pinned(self) -> Self:
        if self.predictor is None:
            return self
        digest = file_digest(self._file())
        return replace(self, digest=digest)

    def points(self, clip: Clip) -> np.ndarray:
        """The points [steps, 68, 2] in the pixels of the resized frame, and NaN where there is no face."""
        steps = []
        for picture, ticks in read_pictures(clip, self.rate, "gray", self.width):
            detector, predictor = self._models()
            found = np.full((POINTS, 2), np.nan)
            if faces := list(detector(picture, 0)):
                shape = predictor(picture, max(faces, key=lambda face: face.area()))
                found = np.array([(point.x, point.y) for point in shape.parts()])
            steps += [found] * ticks
        return np.array(steps or np.zeros((0, POINTS, 2)))

    def from_clip(self, clip: Clip) -> np.ndarray | None:
        points = self.points(clip)
        return self.normalize(points) if len(points) else None

    def _file(self) -> Path:
        path = Path(self.predictor or os.environ.get("MMFUSION_LANDMARKS") or _USUAL_FILE)
        if not path.is_file():
            raise FileNotFoundError(
                f"There is no landmark model at '{path}'. Install libdlib-data, or set MMFUSION_LANDMARKS to "
                "your copy of dlib's shape_predictor_68_face_landmarks.dat."
            )
        if (expected := self.digest if self.predictor else _USUAL_DIGEST) not in (None, file_digest(path)):
            raise ValueError(f"'{path}' is not this config's landmark model, whose SHA-256 is {expected}.")
        return path

    def _models(self) -> tuple[Any, Any]:
        require("dlib")
        return _load(path := self._file(), file_digest(path))


@cache
def _load(path: Path, digest: str) -> tuple[Any, Any]:
    dlib = require("dlib")
    try:
        return dlib.get_frontal_face_detector(), dlib.shape_predictor(str(path))
    except RuntimeError as error:
        raise ValueError(f"'{path}' is not a dlib shape predictor: {error}") from error
