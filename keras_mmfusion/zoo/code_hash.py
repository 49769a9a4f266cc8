"""Tells whether a user's model still has the code that a run was trained with."""

import dis
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from keras_mmfusion.zoo.registry import is_built_in

_INSTALLED = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def code_hash(definition: Any) -> str | None:
    """Covers a class or function, and the user's own classes, functions and constants that it names; None for ours.

    It reads the bytecode, because a notebook has no source file, and a file may have changed since its import.
    So comments and layout do not count, and docstrings and Python's minor version do.
    """
    if is_built_in(inner := definition.func if isinstance(definition, partial) else definition):
        return None
    package, seen = inner.__module__.partition(".")[0], set()

    def is_users(module: str) -> bool:
        top = module.partition(".")[0]
        file = getattr(sys.modules.get(top), "__file__", None) or ""
        library = top in (*sys.stdlib_module_names, "keras_mmfusion") or file.startswith(_INSTALLED)
        return top == package or not library

    def parts(value: Any, names: tuple[str, ...] = ()) -> Iterator[Any]:
        """Of a module, only the attributes in `names` count."""
        if value is None or isinstance(value, str | bytes | int | float | slice):
            yield value
        elif isinstance(value, np.ndarray):
            yield value.tolist()
        elif isinstance(value, set | frozenset):  # whose order changes from process to process
            yield sorted(repr(list(parts(item))) for item in value)
        elif isinstance(value, tuple | list | dict):
            yield [list(parts(item, names)) for item in (value.items() if isinstance(value, dict) else value)]
        elif isinstance(value, ModuleType):
            if is_users(value.__name__) and (value, names) not in seen:
                seen.add((value, names))
                yield from parts([vars(value).get(name) for name in names], names)
        elif isinstance(value, CodeType):
            yield value.co_code, value.co_names, list(parts(value.co_consts))
        elif isinstance(value, property | cached_property | partial | staticmethod | classmethod):
            yield from parts([getattr(value, key, None) for key in ("fget", "func", "args", "keywords", "__func__")])
        elif isinstance(value, type | FunctionType) or hasattr(value, "__wrapped__"):
            value = inspect.unwrap(value)
            yield getattr(value, "__name__", None)
            if value not in seen and is_users(str(value.__module__)):
                seen.add(value)
                yield from parts(*_contents(value))

    return hashlib.sha256(repr(list(parts(definition))).encode()).hexdigest()[:16]


def _contents(value: Any) -> tuple[list[Any], tuple[str, ...]]:
    """What a class or a function is made of, and the attributes that its code reads."""
    if not isinstance(value, FunctionType):
        own = {key: item for key, item in vars(value).items() if callable(item) or not key.startswith("__")}
        return [getattr(value, "__bases__", ()), own], ()
    code, cells = list(_instructions(value.__code__)), [cell.cell_contents for cell in value.__closure__ or ()]
    named = [value.__globals__.get(step.argval) for step in code if step.opname == "LOAD_GLOBAL"]
    attributes = tuple(step.argval for step in code if step.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, named], attributes


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield from _instructions(step.argval) if isinstance(step.argval, CodeType) else [step]
