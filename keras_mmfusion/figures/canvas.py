"""What all figures share: the style, the axes' labels, and saving."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from keras_mmfusion import extras
from keras_mmfusion.files import atomic_write, check_free

_STYLE = {
    # A name may hold a $ or a backslash.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def can_draw() -> bool:
    return find_spec("matplotlib") is not None


def require_matplotlib() -> None:
    if not can_draw():
        raise extras.missing("A figure", "plots", "matplotlib")


@contextmanager
def canvas(width: float, height: float) -> Iterator[Any]:
    """Yields a figure of so many inches. It belongs to no window, and needs no display."""
    require_matplotlib()
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        yield Figure((width, height), dpi=130, layout="constrained")


def check_destination(path: Path, overwrite: bool) -> None:
    """Raises now what `save` would raise after the work, and protects a file that is there."""
    require_matplotlib()
    from matplotlib.backend_bases import FigureCanvasBase

    if _format(path) not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"'{path}' does not name a picture. End it in .png, .svg or .pdf.")
    check_free([path], overwrite)


def _format(path: Path) -> str:
    return path.suffix[1:].lower() or "png"


def save(figure: Any, path: Path) -> None:
    """In the format that the suffix names."""
    with atomic_write(path) as scratch:
        figure.savefig(scratch, format=_format(path))


def short(text: Any, length: int = 24) -> str:
    """One line that cannot crowd a picture out."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return line if len(line) <= length else f"{line[: length // 2]}…{line[length // 2 - length + 1 :]}"


def name_ticks(axis: Any, names: Sequence[Any], most: int = 50, **style: Any) -> None:
    """Names the places 0, 1, 2, ... of an x or y axis: all of them, or evenly spaced ones."""
    places = range(0, len(names), max(1, math.ceil(len(names) / most)))
    axis.set_ticks(places, [short(names[place]) for place in places], **style)


def grid(count: int, most_columns: int) -> tuple[int, int]:
    """The rows and columns for so many panels."""
    rows = math.ceil(count / most_columns)
    return rows, math.ceil(count / rows)
