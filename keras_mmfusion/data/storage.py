"""The folder that `Dataset.save` writes. docs/large-data.md gives the format; every version must open for ever."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_mmfusion.data.ragged import Ragged, count_non_finite
from keras_mmfusion.data.split import Split
from keras_mmfusion.files import check_free
from keras_mmfusion.spec import Spec

INDEX = "dataset.json"
FORMAT = "keras_mmfusion.dataset"
VERSION = 4


def is_saved(folder: Path) -> bool:
    return (folder / INDEX).is_file() and (folder / "ids.npy").is_file()


def check_destination(folder: Path, overwrite: bool) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    ours = ("stream_*.npy", "ids.npy", "labels.npy", "groups.npy", "text.json", INDEX)
    if not is_saved(folder) or not all(any(map(path.match, ours)) for path in folder.iterdir()):
        raise FileExistsError(f"'{folder}' exists and holds more than a saved dataset, so it is not replaced.")
    check_free([folder], overwrite)


@contextmanager
def writing(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yields an empty folder, which becomes `folder` if the block succeeds. There is one writer at a time."""
    from filelock import FileLock, Timeout

    check_destination(folder, overwrite)
    target = folder.resolve()
    work = target.with_name(f".{target.name}.writing")
    new, old = work / "new", work / "old"
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(timeout=0)
    except Timeout:
        raise FileExistsError(f"Another process is writing '{folder}'.") from None
    with lock:
        try:
            for left_over in (new, old):  # by a process that was killed
                shutil.rmtree(left_over, ignore_errors=True)
            new.mkdir()
            yield new
            check_destination(folder, overwrite)
            if target.exists():
                os.replace(target, old)
            os.replace(new, target)
        except OSError as error:
            if error.errno and not error.filename:
                error.filename = str(folder)
            raise
        finally:
            if old.exists() and not target.exists():
                os.replace(old, target)
            shutil.rmtree(work, ignore_errors=True)


def write(spec: Spec, splits: Sequence[Split], folder: Path) -> None:
    # Files are numbered, because a stream's name need not be a valid file name.
    counts = [
        _write_stream(folder / f"stream_{index}", [split.streams[name] for split in splits])
        for index, name in enumerate(spec.streams)
    ]
    parts = [part for part in ("labels", "groups", "text") if getattr(splits[0], part) is not None]
    parts = [part for part in parts if part != "labels" or splits[0].labelled]
    for part in ("ids", *parts):
        values = np.concatenate([getattr(split, part) for split in splits])
        if part == "text":
            (folder / "text.json").write_text(json.dumps(values.tolist()), encoding="utf-8")
        else:
            np.save(folder / f"{part}.npy", values.astype(str) if values.dtype.hasobject else values)
    index = {
        "format": FORMAT,
        "version": VERSION,
        "spec": spec.to_config(),
        "reading": json.loads(spec.reading or "{}"),
        "splits": [len(split) for split in splits],
        "parts": parts,
        "uneven": bool(splits[0].uneven),
        "streams": counts,
    }
    (folder / INDEX).write_text(json.dumps(index, indent=1) + "\n", encoding="utf-8")


def _each_step_once(stream: Ragged) -> tuple[Ragged, np.ndarray]:
    """Pieces that hold the samples' steps with no repeats, and where each sample starts in their sequence."""
    order = np.argsort(stream.starts, kind="stable")
    starts, ends = stream.starts[order], (stream.starts + stream.lengths)[order]
    first_new = np.maximum(starts, np.append(0, np.maximum.accumulate(ends))[:-1])
    new = np.maximum(ends - first_new, 0)
    placed = np.empty_like(starts)
    placed[order] = np.cumsum(new) - new - (first_new - starts)
    return replace(stream, starts=first_new[new > 0], lengths=new[new > 0]), placed


def _write_stream(stem: Path, parts: list[Ragged]) -> dict[str, int]:
    pieces, starts = zip(*map(_each_step_once, parts), strict=True)
    offsets = np.cumsum([0, *(piece.lengths.sum() for piece in pieces)])
    non_finite, flags, has_holes = 0, bytearray(), any(part.real is not None for part in parts)
    dtype = "|u1" if all(part.values.dtype == np.uint8 for part in parts) else "<f4"
    with stem.with_suffix(".npy").open("wb") as file:
        header = {"descr": dtype, "fortran_order": False, "shape": (int(offsets[-1]), parts[0].width)}
        np.lib.format.write_array_header_1_0(file, header)
        for steps, real in (sample for piece in pieces for sample in piece.samples()):
            file.write(np.ascontiguousarray(steps, dtype).data)
            non_finite += count_non_finite(steps if real is None else steps[real])
            if has_holes:
                flags += b"\1" * len(steps) if real is None else real.tobytes()
    np.save(f"{stem}_lengths.npy", np.concatenate([part.lengths for part in parts]).astype("<i8"))
    np.save(f"{stem}_starts.npy", np.concatenate([x + offsets[i] for i, x in enumerate(starts)]).astype("<i8"))
    if holes := flags.count(0):
        np.save(f"{stem}_real.npy", np.frombuffer(flags, bool))
    return {"non_finite": non_finite, "holes": holes, "steps": int(offsets[-1])}
