"""Tables and plots of many runs. Matplotlib is imported only to draw."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keras_mmfusion.figures.canvas import canvas, save
from keras_mmfusion.files import atomic_write


def cell(value: Any) -> str:
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def describe(options: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={cell(value) or None}" for key, value in options.items())


def text_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = [[cell(value) for value in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


@contextmanager
def figure(path: str | os.PathLike[str], width: float, height: float) -> Iterator[Any]:
    """Yields a figure of so many inches, and saves it in the format that the path's suffix names."""
    with canvas(width, height) as drawn:
        yield drawn
        save(drawn, Path(path))
