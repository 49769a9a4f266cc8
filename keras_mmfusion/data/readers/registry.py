"""The formats that `load` knows. Each file in this folder that reads one registers it here."""

import mimetypes
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.tables.table import Table

_FORMATS: dict[str, "Format"] = {}
_NO_OPTIONS = Options()


@dataclass(frozen=True)
class Format:
    """A format, and the function that reads it.

    Attributes:
        gives: What `read` gives. For "dataset" it is `read(path, options) -> Source` or, if nothing is
            left to collect, `SampleSet`. For "table" it is
            `read(path, memory_cap) -> Table`. For "recording" it is `read(path, name, tables) -> Recording`.
        matches: Whether a file or folder is in this format, by its name or its first bytes.
        recording_name: The recording that a path belongs to, within its folder.
        files_are_streams: Whether a file is one stream, whose place among other files tells its recording.
    """

    name: str
    title: str
    gives: str
    matches: Callable[[Path], bool]
    read: Callable[..., Any]
    recording_name: Callable[[Path], str] = lambda path: path.name if path.is_dir() else path.stem
    files_are_streams: bool = False


def register[Reader: Callable[..., Any]](
    name: str, title: str, gives: str, matches: Callable[[Path], bool], **more: Any
) -> Callable[[Reader], Reader]:
    def add(read: Reader) -> Reader:
        _FORMATS[name] = Format(name, title, gives, matches, read, **more)
        return read

    return add


@cache
def _import_readers() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")


def list_formats() -> list[str]:
    """The names that `format=` takes."""
    _import_readers()
    return sorted(_FORMATS)


def formats(gives: str, options: Options) -> Iterator[Format]:
    """The formats of one kind. Only the one that `options` names, if it is of that kind."""
    _import_readers()
    stated = _FORMATS[checks.one_of("format", options.format, list_formats())] if options.format else None
    if stated and stated.gives == gives:
        yield stated
    elif not stated or stated.gives == "table":
        yield from (found for _, found in sorted(_FORMATS.items()) if found.gives == gives)


def dataset_format(path: Path, options: Options) -> Format | None:
    """A stated format is taken on trust for a file. One .mat file may be a dataset as well as a recording."""
    candidates = formats("dataset", _NO_OPTIONS if options.format == "mat" else options)
    for found in candidates:
        if found.matches(path) or (found.name == options.format and path.is_file()):
            return found
        if found.name == options.format:
            raise ValueError(f"'{path}' holds no files in the format {found.name!r}.")
    return None


def table_format(path: Path) -> Format | None:
    return next((found for found in formats("table", _NO_OPTIONS) if found.matches(path)), None)


def is_data(path: Path) -> bool:
    """Whether `load` has a reader for it."""
    _import_readers()
    return path.is_dir() or (path.exists() and any(found.matches(path) for found in _FORMATS.values()))


def open_table(path: Path, options: Options) -> Table:
    found = table_format(path)
    stated = _FORMATS.get(options.format or "")
    if stated and stated.gives == "table" and not (found and path.suffix.lower() in (".xlsx", ".csv")):
        found = stated
    if found is None and is_binary(path):
        kind = str(mimetypes.guess_type(path.name)[0])
        advice = "Unpack it first." if start_of(path).startswith((b"PK", b"\x1f\x8b")) else "Export it as CSV."
        advice = "`mmfusion extract` reads a table of such clips." if kind.startswith(("audio", "video")) else advice
        raise ValueError(
            f"'{path}' is a binary file ({path.suffix or 'no suffix'}) in a format that is not read. {advice} "
            f"The formats are {list_formats()}."
        )
    return (found or _FORMATS["csv"]).read(path, options.memory_cap)


def has_suffix(*suffixes: str) -> Callable[[Path], bool]:
    return lambda path: path.suffix.lower() in suffixes and path.is_file()


def start_of(path: Path, size: int = 8) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


def is_binary(path: Path) -> bool:
    """UTF-16 counts as text, so that the error names the encoding."""
    start = start_of(path, 1024).rstrip(b"\0")
    controls = len(start) - len(start.translate(None, bytes([*range(9), *range(14, 27)])))
    return controls > len(start) / 50 and not start.startswith((b"\xff\xfe", b"\xfe\xff"))


def visible(folder: Path) -> list[Path]:
    """A folder's entries, less those that systems and spreadsheets leave there."""
    entries = folder.iterdir() if folder.is_dir() else ()
    return sorted(path for path in entries if not path.name.startswith((".", "~$", "__MACOSX", "Thumbs.db")))
