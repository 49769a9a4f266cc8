"""Writing files so that a crash leaves the old content or the new, never a part."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


def check_free(paths: Sequence[Path], overwrite: bool) -> None:
    if not overwrite and (taken := next((path for path in paths if os.path.lexists(path)), None)):
        raise FileExistsError(f"'{taken}' exists. Pass overwrite=True, or --overwrite, to replace it.")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a scratch path of the same name, and moves it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        scratch = Path(folder) / path.name
        yield scratch
        os.replace(scratch, path)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `path` and all it holds if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        new, old = Path(folder, "new"), Path(folder, "old")
        new.mkdir()
        yield new
        try:
            if path.exists():
                os.replace(path, old)
            os.replace(new, path)
        finally:
            if old.exists() and not path.exists():
                os.replace(old, path)
