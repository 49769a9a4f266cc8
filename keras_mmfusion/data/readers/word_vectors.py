"""Turns words into a stream, with vectors that the user has."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.data.options import PathLike
from keras_mmfusion.data.source import Findings

NO_VECTORS = (
    "The file has words but no vectors for them, so there is no text stream. The words are in `split.text`. "
    "Give `word_vectors` (--word-vectors), such as a GloVe file, to make one."
)


class WordVectors:
    """Looks up each word as it is, and then in lower case. An unknown word is a row of zeros."""

    def __init__(self, source: Mapping[str, Any] | PathLike, words: Collection[str], notes: Findings) -> None:
        needed = {*words, *map(str.lower, words)}
        if isinstance(source, Mapping):
            self.vectors = {word: np.asarray(source[word], "float32") for word in needed if word in source}
        else:
            self.vectors = _read_text(Path(source), needed)
        if len(shapes := {vector.shape for vector in self.vectors.values()}) != 1:
            cause = f"have different shapes: {sorted(shapes)}" if shapes else "know none of the words"
            raise ValueError(f"The word vectors {cause}.")
        self.unknown = np.zeros(shapes.pop(), "float32")
        self.notes = notes

    def __call__(self, words: Sequence[str]) -> np.ndarray:
        rows = [self.vectors.get(word, self.vectors.get(word.lower(), self.unknown)) for word in words]
        self.notes.count("Words with no vector, which are rows of zeros", sum(row is self.unknown for row in rows))
        return np.array(rows, "float32").reshape(len(words), len(self.unknown))


def _read_text(path: Path, needed: Collection[str]) -> dict[str, np.ndarray]:
    """A word and its numbers on each line, as GloVe and fastText publish them."""
    vectors, width = {}, 0
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            word = next(iter(line.split(None, 1)), "")
            if not word or (width and word not in needed):
                continue
            cells = line.split()[1:]
            if number == 1 and len(cells) == 1 and word.isdigit():  # fastText's first line gives the sizes
                continue
            width = width or len(cells)
            try:
                vector = np.array(cells[-width:], "float32")
            except ValueError as error:
                raise ValueError(f"Line {number} of '{path}' is not a word and its vector: {error}") from error
            if len(cells) < max(width, 1):
                raise ValueError(f"Line {number} of '{path}' has {len(cells)} numbers, not {width or 'a vector'}.")
            # A longer line is an entry with spaces in it, of which GloVe has a few.
            if len(cells) == width and word in needed:
                vectors[word] = vector
    return vectors
