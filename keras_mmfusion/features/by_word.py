"""Sound or video with a step for each word, as the aligned benchmarks have it."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from keras_mmfusion.features.configs import from_config
from keras_mmfusion.features.extractor import Extractor, real_steps
from keras_mmfusion.features.media import Clip
from keras_mmfusion.features.text import Tokens
from keras_mmfusion.features.transcriber import Transcriber


@dataclass(frozen=True)
class ByWord(Extractor):
    """Another extractor's mean over the time of each word. `mmf.extract(..., align="words")` makes these.

    Args:
        extractor: An extractor of sound or video, with a `rate`.
        text: The text stream's extractor. There is then a step for each of its tokens: the pieces of a word all get
            that word's mean, and markers such as [CLS] are masked.
        transcriber: What finds the words' times.
    """

    kind = "by_word"

    extractor: Any
    text: Tokens | None = None
    transcriber: Transcriber = field(default_factory=Transcriber)

    def __post_init__(self) -> None:
        for name, part in self._parts().items():
            object.__setattr__(self, name, from_config(part))
        if isinstance(self.extractor, Transcriber) or not hasattr(self.extractor, "rate"):
            raise ValueError(f"Aligning to words takes sound or video at a steady `rate`, not {self.extractor}.")
        if not isinstance(self.text, Tokens | None) or not isinstance(self.transcriber, Transcriber):
            raise ValueError(f"Aligning to words takes `Text` or `Tokens`, and a `Transcriber`: {self}.")
        object.__setattr__(self, "reads", self.extractor.reads)

    def _parts(self) -> dict[str, Any]:
        return {each.name: part for each in fields(self) if (part := getattr(self, each.name)) is not None}

    def pinned(self) -> Self:
        return replace(self, **{name: part.pinned() for name, part in self._parts().items()})

    def to_config(self) -> dict[str, Any]:
        return {"kind": self.kind, **{name: part.to_config() for name, part in self._parts().items()}}

    def from_clip(self, clip: Clip) -> np.ndarray | None:
        sentence = self.transcriber(clip)
        times = self.transcriber.word_times(clip, sentence or "")
        return self.averaged(self.extractor.compute([clip])[0], sentence, times)

    def averaged(self, steps: np.ndarray | None, sentence: str | None, times: np.ndarray | None) -> np.ndarray | None:
        """From the extractor's steps and the words' times. A clip with no words is one step: its whole mean."""
        if steps is None or (sentence and times is None):
            return None
        rate = self.extractor.rate
        if not sentence or times is None:
            return means_between(steps, np.array([[0, len(steps)]]))
        means = means_between(steps, times * rate)
        if self.text is None:
            return means
        return np.vstack([means, np.full_like(means[:1], np.nan)])[self.text.word_numbers(sentence)]


def means_between(steps: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """For each (start, end), counted in steps, the mean of the real ones by their overlap; NaN if there are none."""
    edges = np.arange(len(steps))
    overlap = np.clip(np.minimum(spans[:, 1:], edges + 1) - np.maximum(spans[:, :1], edges), 0, None)
    weights = overlap * real_steps(steps) * (overlap > 1e-4)  # less than that is rounding
    totals = weights.sum(axis=1, keepdims=True)
    return (weights @ np.nan_to_num(steps) / np.where(totals > 0, totals, np.nan)).astype("float32")
