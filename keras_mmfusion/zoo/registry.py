"""The models by name, each with its builder, training recipe and search space."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.spec import Spec

# The values that a search tries for each builder option, the default first. Every combination must build.
Choices = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Recipe:
    """How a model is trained by default.

    Attributes:
        epochs: The default gives about `updates` updates: see docs/training.md.
        learning_rate: The default is 0.004, or 0.002 with `encoders`.
        passes: How often an epoch goes over the training split. The default is 1 if `epochs` is given, and
            otherwise more for a small split, which would spend its time validating.
    """

    epochs: int | None = None
    batch_size: int = 32
    learning_rate: float | None = None
    patience: int = 8
    updates: int = 500
    passes: int | None = None

    def rate_for(self, encoders: Any = None) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        return 2e-3 if encoders else 4e-3


@dataclass(frozen=True)
class Entry:
    builder: Callable[..., Any]
    recipe: Recipe
    choices: Callable[[Spec], Choices] = lambda spec: {}

    def model_class(self, data: Any) -> type:
        """A user's builder need not say what it returns, so it is called, and may refuse the data."""
        return _declared_class(self.builder) or type(self.builder(data))


@cache
def _declared_class(builder: Callable[..., Any]) -> type | None:
    return inspect.signature(builder, eval_str=True).return_annotation if is_built_in(builder) else None


_ENTRIES: dict[str, Entry] = {}


def register[Builder: Callable[..., Any]](
    recipe: Recipe, choices: Choices | Callable[[Spec], Choices] | None = None
) -> Callable[[Builder], Builder]:
    """Registers a builder under its function's name."""

    def decorate(builder: Builder) -> Builder:
        _ENTRIES[builder.__name__] = Entry(
            builder, recipe, choices if callable(choices) else lambda spec: choices or {}
        )
        return builder

    return decorate


def is_built_in(definition: Any) -> bool:
    """Whether a class or a function is this package's, and not a user's."""
    return str(definition.__module__).partition(".")[0] == "keras_mmfusion"


def name_of(cls: type) -> str:
    """The name of the built-in model of this class, or else the class's own in lower case."""
    names = (name for name, entry in _ENTRIES.items() if _declared_class(entry.builder) is cls)
    return next(names, cls.__name__.lower())


def usual_recipe(cls: type) -> Recipe:
    return entry.recipe if is_built_in(cls) and (entry := _ENTRIES.get(name_of(cls))) else Recipe()


def list_models() -> list[str]:
    """The names that `mmf.train` and `mmf.zoo` know."""
    return sorted(_ENTRIES)


def lookup(name: str) -> Entry:
    return _ENTRIES[checks.one_of("model", name, list_models())]
