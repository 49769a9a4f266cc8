"""Opens a dataset by path or by name, or from timed streams."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.data import storage
from keras_mmfusion.data.collecting import Store, collect
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.names import brief, fold, id_key, positions
from keras_mmfusion.data.options import CUTTING, FOR_TABLES, Options, PathLike, make_options
from keras_mmfusion.data.readers.registry import dataset_format
from keras_mmfusion.data.readers.saved import read_saved
from keras_mmfusion.data.readers.split_table import stated_splits
from keras_mmfusion.data.readers.study import read_study
from keras_mmfusion.data.readers.timed_arrays import read_timed_arrays
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.data.sample_set import SampleSet
from keras_mmfusion.data.source import Findings, RawSample, RawStream, Source
from keras_mmfusion.data.splitting import SPLITS

_BUILT_IN = Path(__file__).parent / "builtin"
_FORMAT_OPTIONS = (*CUTTING, *FOR_TABLES, "columns", "word_vectors")
_NAMED_BY_OPTION = "as `split` names it"


def list_datasets() -> list[str]:
    return sorted(path.parent.name for path in _BUILT_IN.glob("*/train.npz"))


def load(path: PathLike, **options: Any) -> Dataset:
    """Loads a dataset, whose format is told from its content. No file can run code.

    It reads sensor logs, a label table with a file for each sample, devices' exports, the benchmarks' files, and
    what `Dataset.save` wrote: see `list_formats()`. `reading` of the result tells what each column was taken for.
    Whatever is masked, missing or left out is counted in a warning.

    Args:
        path: A file, a folder, or "watch". For a folder of your own by that name, write "./watch".
        **options: See `Options`.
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
    source = replace(source, streams=list(stand_in), samples=samples, notes=Findings(), reading=Reading())
    with _naming(path):
        _collect(source, replace(options, streams=None), io.BytesIO).to_dataset(options.seed or 0)


def read_samples(path: PathLike, options: Options, store: Store = io.BytesIO) -> SampleSet:
    found = _BUILT_IN / path if path in list_datasets() else Path(path)
    if not found.exists():
        raise FileNotFoundError(f"'{path}' does not exist, and is not one of the built-in sets {list_datasets()}.")
    with _naming(path):
        format = dataset_format(found, options)
        source = (format.read if format else read_study)(found, options)
        if isinstance(source, SampleSet):
            _check_options(options, "a saved dataset", ())
            return _apply(source, options, pick_labels=True)
        return _collect(source, options, store)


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
    given = [name for name in _FORMAT_OPTIONS if getattr(options, name) is not None]
    if idle := [name for name in given if name not in takes and not options.is_inherited(name)]:
        raise ValueError(f"`{idle[0]}` does not apply to this format: {format}.")


def _collect(source: Source, options: Options, store: Store) -> SampleSet:
    _check_options(options, source.format, source.takes)
    unused = [name for name in _FORMAT_OPTIONS if name not in source.takes]
    cleared: dict[str, Any] = dict.fromkeys(filter(options.is_inherited, unused))
    options = replace(options, **cleared)
    source.reading.options = options.kept()
    return _apply(collect(source, options, store), options, "label" not in source.takes, source.usual_label)


def _apply(found: SampleSet, options: Options, pick_labels: bool, usual_label: int | None = None) -> SampleSet:
    """The options that mean the same for every format."""
    if options.split is not None:
        found.split, found.draws_valid = _stated_split(found, options), False
        found.reading.split, found.reading.drawn = _NAMED_BY_OPTION, False
    elif found.split is None and options.trained.split == _NAMED_BY_OPTION:
        # A draw would miss most of the model's test samples. `evaluate` leaves out the others.
        found.split, found.reading.split = np.full(len(found.ids), "test"), "none: every sample is in test"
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
        is_stated = options.label is not None and not options.is_inherited("label")
        if is_stated and options.label_columns != list(found.class_names or ()):
            raise ValueError(f"`label` has no columns to choose from in this format: {found.reading.format}.")
        return
    names = found.class_names or found.label_names
    wanted: Sequence[str] = [] if options.is_inherited("label") and found.num_outputs else options.label_columns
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


def _stated_split(found: SampleSet, options: Options) -> np.ndarray:
    if not (split_of := stated_splits(options)) and isinstance(options.split, str):
        return np.full(len(found.ids), options.split)
    loose = {id_key(member): name for member, name in split_of.items()}
    recordings = found.spans.recordings if found.spans else None
    keys = [own for own in (found.ids, recordings, found.groups, found.origins) if own is not None]
    split = []
    for names in zip(*keys, strict=True):
        listed = [split_of.get(str(name)) for name in names] + [loose.get(id_key(str(name))) for name in names]
        if not any(listed):
            raise ValueError(f"`split` lists neither sample '{names[0]}' nor its recording or group.")
        split.append(next(filter(None, listed)))
    return np.array(split)


def _finish(found: SampleSet, options: Options, path: PathLike | None, stacklevel: int = 3) -> Dataset:
    with _naming(path):
        if found.labels is None and options.labelled and len(found.ids) > 1:
            causes = " ".join(found.notes.lines())
            raise ValueError(
                "The data has no labels: add a label table, or name a column with `label`. "
                f"To predict without them, pass labelled=False. {causes}".strip()
            )
        data = found.to_dataset(options.seed or 0)
        data = data.like(options.like) if options.like else data
    found.warn(stacklevel)
    return data


def as_dataset(data: Any) -> Dataset:
    data = load(data) if isinstance(data, str | os.PathLike) else data
    if not isinstance(data, Dataset):
        raise ValueError(f"Give a Dataset, from `mmf.data.from_arrays` or `load`, not a {type(data).__name__}.")
    return data
