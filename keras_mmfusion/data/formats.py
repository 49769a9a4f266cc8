"""Tells a dataset's format from its content, and hands it to that format's reader."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

from keras_mmfusion.data.names import as_text, brief
from keras_mmfusion.data.readers import hdf5, headings, mmsa
from keras_mmfusion.data.readers.csd import read_csd
from keras_mmfusion.data.readers.label_table import TABLE_NAMES, is_label_table, label_columns
from keras_mmfusion.data.readers.logs import read_logs
from keras_mmfusion.data.readers.mag_bert import read_mag_bert
from keras_mmfusion.data.readers.mfn import read_mfn
from keras_mmfusion.data.readers.mult import read_mult
from keras_mmfusion.data.readers.npz_folder import read_npz
from keras_mmfusion.data.readers.own_files import read_own_files, stream_files, visible
from keras_mmfusion.data.readers.pickles import by_split, read_pickle
from keras_mmfusion.data.readers.push import read_push
from keras_mmfusion.data.readers.sentiment import STREAMS
from keras_mmfusion.data.readers.table import Table
from keras_mmfusion.data.source import Options, Source
from keras_mmfusion.data.splitting import SPLITS

_HDF5_READERS = {"csd": read_csd, "push": read_push, "mfn": read_mfn}
_PICKLE_SUFFIXES = (".pkl", ".pickle")


def open_source(path: Path, options: Options) -> Source:
    return _open_folder(path, options) if path.is_dir() else _open_file(path, options)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(hdf5.MAGIC))


def _is_hdf5(path: Path) -> bool:
    suffix = path.suffix.lower()
    return path.is_file() and (suffix in hdf5.SUFFIXES or _start(path) == hdf5.MAGIC)


def _open_file(path: Path, options: Options) -> Source:
    start = _start(path)
    if start.startswith(b"\x80") or (path.suffix.lower() in _PICKLE_SUFFIXES and start != hdf5.MAGIC):
        return _open_pickle(path, options)
    if _is_hdf5(path):
        if (layout := hdf5.layout(path)) is None:
            raise ValueError(f"'{path}' is HDF5, but is not a .csd, MFN or MuJoCo Push file.")
        # One of MFN's files is only a stream or the labels of one split.
        return _open_folder(path.parent, options) if layout == "mfn" else _HDF5_READERS[layout]([path], options)
    if start.startswith(b"PK\3\4"):
        if zipfile.is_zipfile(path) and path.suffix.lower() != ".npz":
            with zipfile.ZipFile(path) as archive:
                if not all(name.endswith(".npy") for name in archive.namelist()):
                    raise ValueError(f"'{path}' is an archive or a workbook. Unpack it, or save it as CSV.")
        return read_npz({None: path}, options)
    if start.startswith(b"\x93NUMPY"):
        raise ValueError(f"'{path}' is a single array. Give the folder that holds the streams and the label table.")
    table = Table(path)
    if is_label_table(table):
        return read_own_files(path.parent, table, options, only_listed=True)
    return read_logs([path], options)


def _open_pickle(path: Path, options: Options) -> Source:
    content = read_pickle(path)
    parts = by_split(content)
    if parts and all(isinstance(part, Mapping) for part in parts.values()):
        keys = {as_text(key) for part in parts.values() for key in part}
        if not keys.isdisjoint(STREAMS):
            return read_mult(parts, options) if keys.isdisjoint(mmsa.MARKS) else mmsa.read_mmsa(parts, options)
        found = f"splits with the entries {brief(sorted(keys))}"
    elif parts:
        return read_mag_bert(parts, options)
    elif isinstance(content, Mapping):
        if any(name in content for name in STREAMS):
            return mmsa.read_clip(content, path.stem)
        found = f"the entries {brief(list(content))}"
    else:
        found = f"a {type(content).__name__}"
    raise ValueError(f"'{path}' is not a pickle of MulT, MMSA, MultiBench or MAG-BERT: it holds {found}.")


def _open_folder(folder: Path, options: Options) -> Source:
    if paths := {split: path for split in SPLITS if (path := folder / f"{split}.npz").is_file()}:
        return read_npz(dict(paths.items()), options)
    entries = visible(folder)
    nested = [path for sub in entries if sub.is_dir() for path in visible(sub)]
    files = [*filter(_is_hdf5, entries), *(path for path in nested if path.suffix.lower() == ".csd")]
    layouts = {path: hdf5.layout(path) for path in files}
    for layout, reader in _HDF5_READERS.items():
        if own := [path for path in files if layouts[path] == layout]:
            return reader(own, options)
    beside = [
        path for path in stream_files(folder) if path.suffix.lower() != ".npy" and path != Path(str(options.split))
    ]
    named = [path for path in beside if path.stem.lower() in TABLE_NAMES]
    tables = [table for table in map(Table, named or beside) if is_label_table(table)]
    tables = [table for table in tables if table.find(["prediction", "output_0"]) is None]
    if len(tables) > 1:
        raise ValueError(
            f"Which of {brief([t.path.name for t in tables])} in '{folder}' has the labels? Give its path."
        )
    if not tables and beside and _are_logs([Table(path) for path in beside], options):
        return read_logs(beside, options)
    if tables or stream_files(folder) or any(stream_files(sub) for sub in entries if sub.is_dir()):
        return read_own_files(folder, tables[0] if tables else None, options, only_listed=False)
    pickles = [path for path in entries if path.suffix.lower() in _PICKLE_SUFFIXES]
    if len(pickles) == 1:
        return _open_pickle(pickles[0], options)
    raise ValueError(
        f"'{folder}' is not a dataset: expected a label table with a folder for each stream, or train.npz, or .csd "
        f"or .h5 files, but it holds {brief([path.name for path in entries])}."
    )


def _are_logs(tables: list[Table], options: Options) -> bool:
    """Whether each file is a recording with all its streams, and not one stream."""
    if any(table.find(headings.TIME) is None for table in tables):
        return False
    if options.like and not options.labelled:
        return not any(table.path.stem.endswith(tuple(options.like.streams)) for table in tables)
    return any(label_columns(table, options) for table in tables)
