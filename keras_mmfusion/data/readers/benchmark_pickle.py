"""Tells the benchmarks' pickles apart, and hands each to its reader."""

from collections.abc import Mapping
from pathlib import Path

from keras_mmfusion.data import limits
from keras_mmfusion.data.names import as_text, brief
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers import hdf5, mmsa
from keras_mmfusion.data.readers.mag_bert import read_mag_bert
from keras_mmfusion.data.readers.mult import read_mult
from keras_mmfusion.data.readers.pickles import by_split, read_pickle
from keras_mmfusion.data.readers.registry import has_suffix, register, start_of, visible
from keras_mmfusion.data.readers.sentiment import STREAMS
from keras_mmfusion.data.source import Source

_is_named = has_suffix(".pkl", ".pickle")


def _matches(path: Path) -> bool:
    if path.is_dir():
        others = [file for file in visible(path) if file.is_dir() or has_suffix(".csv", ".npz", ".h5")(file)]
        return sum(map(_is_named, visible(path))) == 1 and not others
    return start_of(path, 2) in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5") or (
        _is_named(path) and start_of(path) != hdf5.MAGIC
    )


@register("pickle", "MulT, MMSA, MultiBench or MAG-BERT pickle", "dataset", _matches)
def read_benchmark(path: Path, options: Options) -> Source:
    path = next(filter(_is_named, visible(path)), path)
    limits.check_memory(path.stat().st_size, options.memory_cap, f"'{path}', which has to be read whole,")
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
