"""From speech to its words, and to the times of words."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_mmfusion.features import voice, whisper
from keras_mmfusion.features.cache import features_of
from keras_mmfusion.features.media import Clip, as_clip, read_sound
from keras_mmfusion.features.pretrained import Pretrained
from keras_mmfusion.features.whisper import Whisper


@dataclass(frozen=True)
class Transcriber(Pretrained):
    """Writes down what is said in a clip, with Whisper.

    Called on a file, it gives the text, or None if nobody speaks. Called on a list, it gives a list.

    Args:
        model: A Whisper model's name on the Hugging Face Hub, or its folder.
        language: A code such as "en". The default is to detect it in each clip.
        revision: A branch, tag or commit. The config records the commit.
    """

    kind = "transcriber"
    reads = "sound"

    model: str = "openai/whisper-base"
    language: str | None = None

    def __call__(self, source: Any) -> Any:
        found = super().__call__(source)
        return [self._text(ids) for ids in found] if isinstance(found, list) else self._text(found)

    def pinned(self) -> Self:
        pinned = super().pinned()
        pinned.settings("whisper")
        return pinned

    def from_clip(self, clip: Clip) -> np.ndarray | None:
        """Whisper's token ids [tokens, 1], which the cache can keep as it does features."""
        ids = [token for _, samples in _stretches(clip) for token in self._whisper().hear(samples)]
        return np.array(ids, "float32")[:, None] if ids else None

    def transcripts(self, clips: Sequence[Clip], cache: Path | None) -> Iterator[str | None]:
        return map(self._text, features_of(self, clips, cache))

    def word_times(self, clip: Any, text: str, cache: Path | None = None) -> np.ndarray | None:
        """When each word of `text.split()` starts and ends in a clip: seconds [words, 2]. None if nobody speaks."""
        return (
            next(features_of(_WordTimes(**asdict(self), text=text), [as_clip(clip)], cache)) if text.split() else None
        )

    def _text(self, ids: np.ndarray | None) -> str | None:
        return None if ids is None else " ".join(self._whisper().tokenizer.decode(list(map(int, ids[:, 0]))).split())

    def _whisper(self) -> Whisper:
        return _whisper(Transcriber(self.model, self.language, revision=self.revision).pinned())


@dataclass(frozen=True)
class _WordTimes(Transcriber):
    """The text is an option, so that it is part of the cache's key."""

    kind = "word_times"

    text: str = field(default="", kw_only=True)

    def from_clip(self, clip: Clip) -> np.ndarray | None:
        words, stretches = self.text.split(), _stretches(clip)
        # Whisper takes 30 s at a time. A longer clip's words are shared out by how many it hears in each stretch.
        heard = [1]
        if len(stretches) != 1:
            heard = [len(self._whisper().tokenizer.decode(self._whisper().hear(x)).split()) for _, x in stretches]
        if not any(heard):
            return None
        ends = np.round(np.cumsum(heard) * len(words) / sum(heard)).astype(int).tolist()
        frames = [
            start + self._whisper().place(samples, words[first:last])
            for (start, samples), first, last in zip(stretches, [0, *ends], ends, strict=False)
            if first < last
        ]
        return (np.concatenate(frames) / voice.FRAME_RATE).astype("float32")


def _stretches(clip: Clip) -> list[tuple[int, np.ndarray]]:
    """The first frame and the samples of each part of a clip in which somebody may speak."""
    if (samples := read_sound(clip)) is None:
        return []
    parts = voice.pieces(samples, whisper.SECONDS)
    return [(part.start // voice.FRAME, samples[part]) for part in parts if not voice.is_steady(samples[part])]


@cache
def _whisper(transcriber: Transcriber) -> Whisper:
    return Whisper(transcriber, transcriber.language)
