"""Reads pickles that hold only NumPy arrays and plain containers, and runs no code from them."""

import collections
import math
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.data.names import as_text
from keras_mmfusion.data.splitting import SPLITS, split_name


class _Dtype:
    """Stands in for `np.dtype`, whose own state would let a file pass bytes off as pointers to objects."""

    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufSUO]\d+", code):
            raise pickle.UnpicklingError(f"it holds an array of type {code!r}, which is neither numbers nor text")
        self.dtype = np.dtype(object if code[0] == "O" else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        version, shape, kind, fortran, data = state
        if kind.dtype.hasobject and (not isinstance(data, list) or len(data) != math.prod(shape)):
            raise pickle.UnpicklingError("it holds an array whose items do not fit its shape")
        super().__setstate__((version, shape, kind.dtype, fortran, data))


def _bytes(data: Any = b"", _encoding: str = "latin1") -> bytes | bytearray:
    """Protocol 2, and Python 2, spell bytes as Latin-1 text."""
    if not isinstance(data, str | bytes | bytearray):
        raise pickle.UnpicklingError(f"it holds a {type(data).__name__} in the place of bytes")
    return data.encode("latin1") if isinstance(data, str) else data


def _scalar(kind: _Dtype, data: Any) -> Any:
    return np.frombuffer(_bytes(data), kind.dtype)[0].item() if kind.dtype.itemsize else ""


def _from_buffer(data: Any, kind: _Dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    array = np.frombuffer(_bytes(data), kind.dtype)
    return (array.reshape(shape, order=order) if axes is None else array.reshape(shape).transpose(axes)).view(_Array)


_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, dict, set, frozenset)}
_ALLOWED: dict[str, dict[str, Any]] = {
    "numpy": {"ndarray": None, "dtype": _Dtype},
    "numpy.core.multiarray": {"_reconstruct": lambda *_: _Array(0), "scalar": _scalar},
    "numpy.core.numeric": {"_frombuffer": _from_buffer},
    "_codecs": {"encode": _bytes},
    "builtins": {**_CONTAINERS, "bytes": _bytes, "bytearray": _bytes},
    "collections": {"OrderedDict": collections.OrderedDict, "defaultdict": collections.defaultdict},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed = _ALLOWED.get(module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins"), {})
        if name not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is refused because it could run code")
        return allowed[name]


def read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return _Unpickler(file, encoding="latin1").load()
        except Exception as error:  # a damaged pickle can raise anything
            cause = str(error) or type(error).__name__
            raise ValueError(f"'{path}' is not a whole pickle of NumPy arrays and plain containers: {cause}") from error


def pickled_text(value: Any) -> str:
    """Python 2's strings arrive as Latin-1, though they hold UTF-8."""
    text = as_text(value)
    try:
        return text.encode("latin1").decode("utf-8")
    except UnicodeError:
        return text


def by_split(content: Any) -> dict[str, Any]:
    """Those entries of a dict that are named after a split and hold something."""
    found = {split_name(key): part for key, part in content.items()} if isinstance(content, Mapping) else {}
    return {name: found[name] for name in SPLITS if hasattr(found.get(name), "__len__") and len(found[name])}


def join_splits(parts: Mapping[str, Any], keys: list[str]) -> tuple[dict[str, list[Any]], list[str]]:
    """From a dict of arrays for each split: those of `keys` that any has, as lists of samples, and their splits."""
    tables = {split: {as_text(key): value for key, value in part.items()} for split, part in parts.items()}
    keys = [key for key in keys if any(key in table for table in tables.values())]
    columns: dict[str, list[Any]] = {key: [] for key in keys}
    splits = []
    for split, table in tables.items():
        sizes = {key: len(table[key]) if np.iterable(table.get(key)) else 0 for key in keys}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"The entries of the {split} split must hold the same number of samples, not {sizes}.")
        for key in filter(sizes.get, keys):
            columns[key] += list(np.asarray(table[key]) if isinstance(table[key], np.ndarray) else table[key])
        splits += [split] * max(sizes.values(), default=0)
    return columns, splits
