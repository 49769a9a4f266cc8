"""What every extractor does, and its config."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.labels import is_blank
from keras_mmfusion.features.media import Clip, as_clip
from keras_mmfusion.zoo.registry import is_built_in

# Every extractor that has been imported, by its kind. A config can name only these, and so never imports code.
KINDS: dict[str, type["Extractor"]] = {}


@dataclass(frozen=True)
class Extractor:
    """Turns a sentence or a clip into one stream, float32 [steps, features].

    One of your own is a frozen dataclass that sets `reads` and defines `from_clip` or `from_text`.

    Attributes:
        kind: Its name in a config and on the command line. The default is the class's name.
        reads: "text", "sound" or "picture".
        batch_size: How many samples are best computed together.
    """

    kind: ClassVar[str]
    reads: ClassVar[str]
    batch_size: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        if not is_built_in(cls):
            # An inherited kind would have new clips read by the parent class.
            cls.kind = vars(cls).get("kind", cls.__name__)
            if cls.kind in KINDS and is_built_in(KINDS[cls.kind]):
                raise ValueError(f"The kind {cls.kind!r} is a built-in extractor's. Give {cls.__name__} another.")
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def __call__(self, source: Any) -> Any:
        """The real steps of a sentence or a file, or None if it has none. A list or a table's column gives a list."""
        found = [None if steps is None else steps[real_steps(steps)] for steps in self.compute(listed(source))]
        found = [steps if steps is not None and len(steps) else None for steps in found]
        return found[0] if _is_one(source) else found

    def compute(self, sources: Sequence[Any]) -> list[np.ndarray | None]:
        """Every step of each source, with NaN in those that have no reading. None is a missing stream."""
        return [None if source is None else self._steps_of(source) for source in sources]

    def _steps_of(self, source: Any) -> np.ndarray | None:
        steps = self.from_text(source) if self.reads == "text" else self.from_clip(as_clip(source))
        if steps is not None and np.ndim(steps) != 2:
            raise ValueError(f"{self.kind} must give [steps, features], but gave {np.shape(steps)} for '{source}'.")
        return None if steps is None else np.asarray(steps, "float32")

    def from_clip(self, clip: Clip) -> np.ndarray | None:
        """[steps, features] for a clip's sound or picture, or None if it has none."""
        raise NotImplementedError

    def from_text(self, sentence: str) -> np.ndarray | None:
        """[steps, features] for a sentence."""
        raise NotImplementedError

    def pinned(self) -> Self:
        """The extractor with everything settled that could change later, such as the revision of its model."""
        return self

    def to_config(self) -> dict[str, Any]:
        """The config: plain JSON, from which `from_config` makes an extractor that gives the same features."""
        checks.one_of(f"{type(self).__name__}.reads", getattr(self, "reads", None), ("text", "sound", "picture"))
        if lost := set(inspect.signature(type(self)).parameters) - {option.name for option in fields(self)}:
            raise ValueError(
                f"A model could not keep the options {sorted(lost)} of {type(self).__name__}. Make them fields of a "
                "frozen dataclass."
            )
        options = {key: x.item() if isinstance(x, np.generic) else x for key, x in asdict(self.pinned()).items()}
        return {"kind": self.kind, **options}


def real_steps(steps: np.ndarray) -> np.ndarray:
    return ~np.isnan(steps).all(axis=1)


def listed(sources: Any) -> list[Any]:
    """One or many sentences or files, with None for each empty cell."""
    return [None if is_blank(source) else source for source in ([sources] if _is_one(sources) else sources)]


def _is_one(sources: Any) -> bool:
    return isinstance(sources, str | bytes) or not isinstance(sources, Iterable)
