"""What every extractor does, and its config."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from keras_mmfusion.data.labels import is_blank
from keras_mmfusion.features.media import Clip, as_clip


@dataclass(frozen=True)
class Extractor:
    """Turns a sentence or a clip into one stream, float32 [steps, features].

    Attributes:
        kind: Its name in a config and on the command line.
        reads: "text", "sound" or "picture".
        batch_size: How many samples are best computed together.
    """

    kind: ClassVar[str]
    reads: ClassVar[str]
    batch_size: ClassVar[int] = 1

    def __call__(self, source: Any) -> Any:
        """The real steps of a sentence or a file, or None if it has none. A list or a table's column gives a list."""
        found = [None if steps is None else steps[real_steps(steps)] for steps in self.compute(listed(source))]
        found = [steps if steps is not None and len(steps) else None for steps in found]
        return found[0] if _is_one(source) else found

    def compute(self, sources: Sequence[Any]) -> list[np.ndarray | None]:
        """Every step of each source, with NaN in those that have no reading. None is a missing stream."""
        return [None if source is None else self.from_clip(as_clip(source)) for source in sources]

    def from_clip(self, clip: Clip) -> np.ndarray | None:
        raise NotImplementedError

    def pinned(self) -> Self:
        """The extractor with everything settled that could change later, such as the revision of its model."""
        return self

    def to_config(self) -> dict[str, Any]:
        """The config: plain JSON, from which `from_config` makes an extractor that gives the same features."""
        options = {key: x.item() if isinstance(x, np.generic) else x for key, x in asdict(self.pinned()).items()}
        return {"kind": self.kind, **options}


def real_steps(steps: np.ndarray) -> np.ndarray:
    return ~np.isnan(steps).all(axis=1)


def listed(sources: Any) -> list[Any]:
    """One or many sentences or files, with None for each empty cell."""
    return [None if is_blank(source) else source for source in ([sources] if _is_one(sources) else sources)]


def _is_one(sources: Any) -> bool:
    return isinstance(sources, str | bytes) or not isinstance(sources, Iterable)
