"""Reads the `split` option: lists of ids or groups, or a table of them."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from keras_mmfusion.data.names import brief
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.registry import open_table
from keras_mmfusion.data.splitting import SPLITS, split_name
from keras_mmfusion.data.tables import headings
from keras_mmfusion.data.tables.columns import names_splits
from keras_mmfusion.data.tables.label_table import KEYS


def stated_splits(options: Options) -> dict[str, str]:
    """The split of each id or group that the option lists."""
    if options.split is None or (isinstance(options.split, str) and split_name(options.split) in SPLITS):
        return {}
    split_of: dict[str, str] = {}
    for name, members in (options.split if isinstance(options.split, Mapping) else _read(Path(options.split))).items():
        for member in map(str, members):
            if split_of.setdefault(member, split_name(name)) != split_name(name):
                raise ValueError(f"`split` puts '{member}' in both {split_of[member]} and {name}.")
    return split_of


def _read(path: Path) -> dict[str, list[str]]:
    table = open_table(path, Options())
    splits = headings.with_role(table.names, "split") or [n for n in table.names if names_splits(table.head[n])]
    keys = headings.with_role(table.names, *KEYS) or [name for name in table.names if name not in splits]
    if not splits or not keys:
        raise ValueError(f"'{table.path}' needs the columns 'id' and 'split', but has {brief(table.names)}.")
    found = defaultdict(list)
    for name, member in zip(table.texts(splits[0], required=True), table.texts(keys[0], required=True), strict=True):
        found[name].append(member)
    return found
