"""Checks of single arguments, with errors that name them."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a positive integer, but is {value!r}.")
    return int(value)


def rate(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise ValueError(f"`{name}` must be at least 0 and below 1, but is {value!r}.")
    return float(value)


def non_negative(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < float("inf"):
        raise ValueError(f"`{name}` must be a number of at least 0, but is {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise ValueError(f"`{name}` must be True or False, but is {value!r}.")
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{name}` must be one of {list(choices)}, but is {value!r}.")
    return value


def differ(sizes: Collection[Any]) -> bool:
    """Whether any two of the known sizes differ."""
    return len({size for size in sizes if isinstance(size, int)}) > 1


def check_mask(name: str, mask_shape: tuple[Any, ...], values_shape: tuple[Any, ...]) -> None:
    if len(mask_shape) != 2 or any(map(differ, zip(mask_shape, values_shape, strict=False))):
        raise ValueError(f"{name} must have shape {values_shape[:2]}, but has {mask_shape}.")
