"""Keeps each sample's features on disk, under a key made of its content, the config and our version."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.features.extractor import Extractor
from keras_mmfusion.features.media import Clip
from keras_mmfusion.files import atomic_write
from keras_mmfusion.version import __version__
from keras_mmfusion.zoo.code_hash import code_hash


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras_mmfusion", "features")


def file_digest(path: Path) -> str:
    """The file's SHA-256. It is read again only if it has been written since."""
    status = path.stat()
    return _digest(path.absolute(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def features_of(extractor: Extractor, sources: Sequence[Any], folder: Path | None) -> Iterator[np.ndarray | None]:
    """What `extractor.compute` gives for each sentence, clip or None. Only what the folder lacks is computed."""
    config = extractor.to_config()
    if code := code_hash(type(extractor)):  # a user's own extractor may have been edited
        config |= {"code of the class": code}
    for start in range(0, len(sources), extractor.batch_size):
        batch = sources[start : start + extractor.batch_size]
        if folder is None:
            yield from extractor.compute(batch)
            continue
        paths = {source: _entry(folder, config, source) for source in batch if source}
        found = {source: steps for source, path in paths.items() if (steps := _read(path)) is not None}
        if absent := [source for source in paths if source not in found]:
            for source, steps in zip(absent, extractor.compute(absent), strict=True):
                found[source] = np.zeros((0, 0), "float32") if steps is None else steps
                with atomic_write(paths[source]) as scratch:
                    np.save(scratch, found[source])
        yield from (found[source] if source and len(found[source]) else None for source in batch)


def _entry(folder: Path, config: dict[str, Any], source: Clip | str) -> Path:
    content = [file_digest(Path(source.path)), source.start, source.end] if isinstance(source, Clip) else source
    key = hashlib.sha256(json.dumps([__version__, config, content], sort_keys=True).encode()).hexdigest()
    return folder / config["kind"] / key[:2] / f"{key}.npy"


def _read(path: Path) -> np.ndarray | None:
    with suppress(OSError, ValueError, EOFError):  # absent, or damaged: either way it is computed again
        return np.load(path, allow_pickle=False)
    return None
