"""Opens a dataset by path or by name, or from timed streams."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.data import storage
from keras_mmfusion.data.collecting import Store, collect
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.formats import open_source
from keras_mmfusion.data.names import brief, fold, positions
from keras_mmfusion.data.readers.label_table import id_key, read_split_table
from keras_mmfusion.data.readers.saved import read_saved
from keras_mmfusion.data.readers.timed_arrays import read_timed_arrays
from keras_mmfusion.data.recordings import TIMED_OPTIONS
from keras_mmfusion.data.sample_set import SampleSet
from keras_mmfusion.data.source import Findings, Options, PathLike, RawSample, RawStream, Source
from keras_mmfusion.data.splitting import SPLITS, split_name

_BUILT_IN = Path(__file__).parent / "builtin"
_FORMAT_OPTIONS = (*TIMED_OPTIONS, "group", "columns", "word_vectors")


def list_datasets() -> list[str]:
    return sorted(path.parent.name for path in _BUILT_IN.glob("*/train.npz"))


def load(path: PathLike, **options: Any) -> Dataset:
    """Loads a dataset, whose format is told from its content. No file can run code.

    It reads the pickles of MulT, MMSA, MultiBench and MAG-BERT, MFN's .h5 files, .csd files, MuJoCo Push, a label
    table with .csv or .npy files, sensor logs, .npz files, and what `Dataset.save` wrote. Whatever is masked,
    missing or left out is counted in a warning.

    Args:
        path: A file, a folder, or "watch". For a folder of your own by that name, write "./watch".
        **options: See `Options`: task, aligned, label, group, split, streams, columns, align_to, window, hop,
            word_vectors, class_names, seed, keep_padding, keep_zeros, labelled and like.
    """
    chosen = make_options(options)
    return _finish(read_samples(path, chosen), chosen, path)


def from_recordings(
    streams: Mapping[str, Mapping[Any, Any]], segments: Iterable[Sequence[Any]], **options: Any
) -> Dataset:
    """Cuts timed streams into samples, one recording at a time.

    Args:
        streams: For each stream, a mapping from a recording's name to (times, values). `values` is [steps,
            features], and `times` has each step's moment [steps] or its start and end [steps, 2]. A mapping
            that loads its items on demand is asked for each only once.
        segments: Tuples (recording, start, end, label), which may go on with a split and a group.
        **options: As for `load`; in particular align_to, window, hop and split.
    """
    chosen = make_options(options)
    return from_source(read_timed_arrays(streams, segments, chosen), chosen, io.BytesIO, None)


def convert(path: PathLike, folder: PathLike, *, overwrite: bool = False, **options: Any) -> Dataset:
    """Saves whatever `load` reads as a memory-mapped folder, and returns that.

    The samples pass through scratch files beside `folder`, so they need not fit in memory. A pickle or an .npz
    file must: it can only be read whole.
    """
    chosen, folder = make_options(options), Path(folder)
    with storage.writing(folder, overwrite) as scratch, scratch_files(scratch) as store:
        data = _finish(read_samples(path, chosen, store), chosen, path)
        storage.write(data.spec, [data[name] for name in SPLITS], scratch)
    return reopen(folder)


@contextmanager
def scratch_files(folder: Path) -> Iterator[Store]:
    """Places for streams on the disk that `folder` is or will be on."""
    scratch = next(parent for parent in folder.resolve().parents if parent.exists())
    with ExitStack() as stack:
        yield lambda: stack.enter_context(tempfile.TemporaryFile(dir=scratch))


def reopen(folder: Path) -> Dataset:
    """A dataset that was just saved, without its warnings a second time."""
    return read_saved(folder, Options()).to_dataset(seed=0)


def from_source(source: Source, options: Options, store: Store, path: PathLike | None) -> Dataset:
    return _finish(_collect(source, options, store), options, path, stacklevel=4)


def check_without_streams(source: Source, samples: Sequence[RawSample], options: Options, path: PathLike) -> None:
    """Raises what the labels, ids and splits will, before hours go into the streams."""
    stand_in = {"stream": RawStream(np.ones((1, 1)))}
    samples = [sample._replace(streams=stand_in) for sample in samples]
    source = replace(source, streams=list(stand_in), samples=samples, notes=Findings())
    with _naming(path):
        _collect(source, replace(options, streams=None), io.BytesIO).to_dataset(options.seed)


def make_options(given: Mapping[str, Any]) -> Options:
    known = [option.name for option in fields(Options)]
    if unknown := [name for name in given if name not in known]:
        raise ValueError(f"There is no option {unknown}. The options are {known}.")
    options = Options(**given)
    if like := options.like:
        aligned = like.aligned if options.aligned is None else options.aligned
        return replace(
            options, task=options.task or like.task, aligned=aligned, streams=options.streams or list(like.streams)
        )
    return options


def read_samples(path: PathLike, options: Options, store: Store = io.BytesIO) -> SampleSet:
    found = _BUILT_IN / path if path in list_datasets() else Path(path)
    if not found.exists():
        raise FileNotFoundError(f"'{path}' does not exist, and is not one of the built-in sets {list_datasets()}.")
    with _naming(path):
        if (found / storage.INDEX).is_file() and any(found.glob("stream_0*.npy")):
            _check_options(options, "a saved dataset", ())
            return _apply(read_saved(found, options), options, pick_labels=True)
        return _collect(open_source(found, options), options, store)


@contextmanager
def _naming(path: PathLike | None) -> Iterator[None]:
    """Makes sure that an error names the data."""
    try:
        yield
    except ValueError as error:
        if path is None or f"'{Path(path)}" in str(error):
            raise
        raise ValueError(f"In '{path}': {error}") from error


def _check_options(options: Options, format: str, takes: Iterable[str]) -> None:
    if idle := [name for name in _FORMAT_OPTIONS if getattr(options, name) is not None and name not in takes]:
        raise ValueError(f"`{idle[0]}` does not apply to this format: {format}.")


def _collect(source: Source, options: Options, store: Store) -> SampleSet:
    _check_options(options, source.format, source.takes)
    return _apply(collect(source, options, store), options, "label" not in source.takes, source.usual_label)


def _apply(found: SampleSet, options: Options, pick_labels: bool, usual_label: int | None = None) -> SampleSet:
    """The options that mean the same for every format."""
    if options.split is not None:
        found.split, found.reading.drawn = _stated_split(found, options.split), False
    if found.labels is None:
        return found
    if pick_labels:
        _pick_labels(found, options, usual_label)
    if options.class_names is not None:
        if found.class_names and list(found.class_names) != list(options.class_names):
            raise ValueError(f"The data names its classes already: {brief(found.class_names)}.")
        found.class_names = options.class_names
    elif options.like and not found.class_names and np.asarray(found.labels[0]).dtype.kind in "US":
        found.class_names = options.like.class_names
    return found


def _pick_labels(found: SampleSet, options: Options, usual: int | None) -> None:
    width = np.size(found.labels[0])
    if width == 1 or found.task == "sequence_regression":
        if options.label is not None and options.label_columns != list(found.class_names or ()):
            raise ValueError(f"`label` has no columns to choose from in this format: {found.reading.format}.")
        return
    names = found.class_names or found.label_names
    wanted: Sequence[str] = options.label_columns
    like = options.like
    if not wanted and like and like.class_names and names and set(map(fold, like.class_names)) <= set(map(fold, names)):
        return  # `Dataset.like` picks them
    if not wanted and usual is not None and not (like and like.num_outputs == width):
        wanted = [str(usual)]
        found.notes.say(
            f"Of the label columns {brief(names or range(width))}, the first is used. `label` picks others."
        )
    if wanted:
        known = names if names and not all(map(str.isdigit, wanted)) else [str(number) for number in range(width)]
        columns = positions(wanted, known, "The data, among its label columns,")
        found.labels = np.reshape(found.labels, (-1, width))[:, columns]
        found.class_names, found.label_names = None, [names[column] for column in columns] if names else None
    elif not names and not options.class_names and not like:
        found.notes.say(f"The {width} label columns have no names. `class_names` names them, and `label` picks some.")


def _stated_split(found: SampleSet, stated: Mapping[str, Any] | PathLike) -> np.ndarray:
    if isinstance(stated, str) and split_name(stated) in SPLITS:
        return np.full(len(found.ids), stated)
    split_of: dict[str, str] = {}
    for name, members in (stated if isinstance(stated, Mapping) else read_split_table(Path(stated))).items():
        for member in map(str, members):
            if split_of.setdefault(member, split_name(name)) != split_name(name):
                raise ValueError(f"`split` puts '{member}' in both {split_of[member]} and {name}.")
    loose = {id_key(member): name for member, name in split_of.items()}
    recordings = found.spans.recordings if found.spans else None
    split = []
    for names in zip(*(keys for keys in (found.ids, recordings, found.groups) if keys is not None), strict=True):
        listed = [split_of.get(str(name)) for name in names] + [loose.get(id_key(str(name))) for name in names]
        if not any(listed):
            raise ValueError(f"`split` lists neither sample '{names[0]}' nor its recording or group.")
        split.append(next(filter(None, listed)))
    return np.array(split)


def _finish(found: SampleSet, options: Options, path: PathLike | None, stacklevel: int = 3) -> Dataset:
    with _naming(path):
        if found.labels is None and options.labelled and len(found.ids) > 1:
            causes = " ".join(found.notes.lines())
            raise ValueError(f"The data has no labels. To predict without them, pass labelled=False. {causes}".strip())
        data = found.to_dataset(options.seed)
        data = data.like(options.like) if options.like else data
    found.warn(stacklevel)
    return data


def as_dataset(data: Any) -> Dataset:
    data = load(data) if isinstance(data, str | os.PathLike) else data
    if not isinstance(data, Dataset):
        raise ValueError(f"Give a Dataset, from `mmf.data.from_arrays` or `load`, not a {type(data).__name__}.")
    return data
