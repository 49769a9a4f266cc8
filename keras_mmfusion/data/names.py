"""Matches names as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np


def fold(name: str) -> str:
    """Equal for names that differ only in letter case, spacing, or the encoding of an accent."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def id_key(name: str) -> str:
    """Equal for ids that differ as a spreadsheet changes them: in letter case, or as 007, 7 and 7.0 do."""
    return re.sub(r"^0*(\d+?)([.,]0+)?$", r"\1", fold(name))


def as_text(value: Any) -> str:
    return value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else str(value)


def brief(names: Sequence[Any], most: int = 8) -> str:
    """A list for a message."""
    shown = ", ".join(repr(str(name)) for name in names[:most])
    return f"[{shown}{f', and {len(names) - most} more' if len(names) > most else ''}]"


def say_which(name: str, *roles: str) -> str:
    choices = f"{', '.join(map(repr, roles[:-1]))} or {roles[-1]!r}"
    return f"Say what it is: roles={{{name!r}: ROLE}} (--role), with {choices}."


def matching(patterns: Sequence[str], candidates: Sequence[str], names: Sequence[str], owner: str) -> list[str]:
    """The candidates that patterns with `*` match, and the names that the others spell."""
    chosen = []
    for pattern in patterns:
        matches = [name for name in candidates if "*" in pattern and fnmatchcase(name, pattern.replace("[", "[[]"))]
        chosen += matches or [names[positions([pattern], names, owner)[0]]]
    return list(dict.fromkeys(chosen))


def positions(wanted: Sequence[str], found: Sequence[str], owner: str) -> np.ndarray:
    """Where each wanted name is. Letter case counts only where it tells names apart, as OpenFace's x_0 and X_0."""
    exact = {name: index for index, name in enumerate(found)}
    if all(name in exact for name in wanted):
        return np.array([exact[name] for name in wanted], "int64")
    uses = Counter(map(fold, wanted)) | Counter(map(fold, found))
    loose = {fold(name): index for index, name in enumerate(found) if uses[fold(name)] == 1}
    indices = [exact.get(name, loose.get(fold(name))) for name in wanted]
    if absent := [name for name, index in zip(wanted, indices, strict=True) if index is None]:
        raise ValueError(f"{owner} has no {brief(absent)}. It has {brief(found)}.")
    return np.array(indices, "int64")
