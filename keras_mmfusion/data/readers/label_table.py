"""Reads a table with a row for each sample or labelled interval."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.data.names import brief, fold, id_key
from keras_mmfusion.data.readers import headings
from keras_mmfusion.data.readers.step_files import tool_of
from keras_mmfusion.data.readers.table import MISSING, Table, is_number
from keras_mmfusion.data.source import Options, Source

TABLE_NAMES = ("label", "labels")


def is_label_table(table: Table) -> bool:
    describes_rows = table.find([*headings.ID, *headings.RECORDING, *headings.GROUP, *headings.START]) is not None
    has_steps = table.find([*headings.TIME, "frame"]) is not None or tool_of(table)
    return table.path.stem.lower() in TABLE_NAMES or (describes_rows and not has_steps)


def read_groups(table: Table, options: Options, labels: Sequence[int]) -> tuple[list[str] | None, int | None]:
    """Each row's group, and their column. "Ann" and "ann" are one person, who must stay in one split."""
    found = [column for name in headings.GROUP for column in table.find_all([name]) if column not in labels]
    if not (found := table.require([options.group]) if options.group else found):
        return None, None
    cells = table.texts(found[0], required=True)
    spelling = {id_key(cell): cell for cell, _ in reversed(Counter(cells).most_common())}
    usual = {cell: spelling[id_key(cell)] for cell in set(cells)}
    return [usual[cell] for cell in cells], found[0]


def read_split_table(path: Path) -> dict[str, list[str]]:
    table = Table(path)
    split, key = table.find(headings.SPLIT), table.find([*headings.ID, *headings.RECORDING, *headings.GROUP])
    if split is None or key is None:
        raise ValueError(f"'{path}' needs the columns 'id' and 'split', but has {brief(table.names)}.")
    found = defaultdict(list)
    for name, member in zip(table.texts(split, required=True), table.texts(key, required=True), strict=True):
        found[name].append(member)
    return found


def label_columns(table: Table, options: Options) -> list[int]:
    """The columns that are asked for, or that the model predicts, or one that is called a label."""
    if options.label is not None:
        return table.require(options.label_columns)
    predicted = options.like.class_names if options.like and options.task != "classification" else None
    if predicted and set(map(fold, predicted)) <= set(map(fold, table.names)):
        return table.require(predicted)
    column = table.find(headings.LABEL)
    return [] if column is None else [column]


def remaining_columns(table: Table, used: Sequence[int | None], source: Source) -> list[int]:
    """With no column that is called a label, all that have no other meaning are labels."""
    known = {*used, *table.find_all([*headings.KNOWN, "index"])}
    columns = [column for column in range(len(table.names)) if column not in known and not table.is_blank(column)]
    if 0 in columns and not table.names[0] and all(row[0].isdigit() for row in table.head):
        columns.remove(0)  # pandas' index
    for column in (column for column in columns if not table.names[column]):
        raise ValueError(f"Column {column + 1} of '{table.path}' has values but no name. Name it, as 'label' if it is.")
    names = [table.names[column] for column in columns]
    if len(columns) > 1:
        if not all(_mostly_numbers(cells) or _truths(cells) for cells in map(table.texts, columns)):
            raise ValueError(
                f"Which of {brief(names)} in '{table.path}' is the label? Name it 'label', or give `label`."
            )
        source.notes.say(f"No column is called 'label', so the labels are {brief(names)}. `label` picks among them.")
    return columns


def read_labels(
    table: Table, columns: Sequence[int], options: Options, source: Source, ids: Sequence[str]
) -> Sequence[Any]:
    """Each row's label. What they tell of the task and the names goes into `source`."""
    cells = [table.texts(column) for column in columns]
    stated = {fold(name) for name in options.class_names or (options.like and options.like.class_names) or ()}
    for column, texts in zip(columns, cells, strict=True):
        for row in (row for row, cell in enumerate(texts) if cell.lower() in MISSING - stated):
            raise ValueError(
                f"The label of sample '{ids[row]}' is missing: {texts[row]!r} in {table.place(row, column)}."
            )
    if len(columns) > 1 or fold(table.names[columns[0]]) not in headings.LABEL:
        source.label_names = [table.names[column] for column in columns]
    if len(columns) > 1:
        truths = list(map(_truths, cells))
        return (np.array(truths).T if all(truths) else table.numbers(columns)).tolist()
    whole = all(re.fullmatch(r"[-+]?\d+", cell) for cell in cells[0])
    classify = options.task == "classification" or (options.task is None and len(options.class_names or ()) > 1)
    if options.task == "regression" or (
        not whole and not classify and options.task is None and _mostly_numbers(cells[0])
    ):
        return table.numbers(columns)[:, 0].tolist()
    return text_labels(cells[0], options, source, f"column {table.names[columns[0]]!r} of '{table.path}'")


def text_labels(cells: Sequence[str], options: Options, source: Source, place: str) -> Sequence[Any]:
    """Class names; class indices; or for cells such as "happy|surprised", a row of 0 and 1 each."""
    stated = options.class_names or (options.like and options.like.class_names)
    distinct = sorted(set(cells))
    if all(re.fullmatch(r"[-+]?\d{1,15}([.,]0+)?", cell) for cell in distinct):
        numbers = [int(re.split("[.,]", cell)[0]) for cell in cells]
        are_names = set(map(str, numbers)) <= set(stated or ())
        if options.task == "classification" and not stated and not options.like:
            are_names = min(numbers) < 0 or max(numbers) >= 2 * len(distinct) + 2
        return list(map(str, numbers)) if are_names else numbers
    parts = {cell: [part.strip() for part in re.split("[|;,]", cell) if part.strip()] for cell in distinct}
    uses = Counter(part for own in parts.values() for part in set(own))
    lists = [
        cell for cell, own in parts.items() if len(own) > 1 and (max(uses[part] for part in own) > 1 or "," not in cell)
    ]
    if lists and options.task is None and any("," in cell for cell in lists):
        raise ValueError(
            f"{lists[0]!r} in {place} may be one class or several. Give the task: classification or multilabel."
        )
    several = options.task == "multilabel" or (options.task is None and bool(lists))
    names = sorted(uses) if several else distinct
    spellings: dict[str, str] = {}
    for name in () if stated else names:
        if (other := spellings.setdefault(fold(name).rstrip("."), name)) != name:
            raise ValueError(
                f"The labels {other!r} and {name!r} in {place} differ only in spelling. "
                "Spell them alike, or list the classes in `class_names`."
            )
    if not several:
        return cells
    names = list(stated or names)
    if unknown := [name for name in uses if fold(name) not in map(fold, names)]:
        raise ValueError(f"The labels {brief(unknown)} in {place} are not among {brief(names, 30)}.")
    source.task, source.label_names = "multilabel", names
    rows = {cell: [int(fold(name) in map(fold, own)) for name in names] for cell, own in parts.items()}
    return [rows[cell] for cell in cells]


def _truths(cells: Sequence[str]) -> list[int]:
    """0 or 1 for each cell, or nothing if any is not a yes or a no."""
    meanings = {"true": 1, "yes": 1, "1": 1, "false": 0, "no": 0, "0": 0}
    return [meanings[cell.lower()] for cell in cells] if all(cell.lower() in meanings for cell in cells) else []


def _mostly_numbers(cells: Sequence[str]) -> bool:
    """If so, a cell that is not a number is a slip, not a class."""
    numeric = sum(bool(re.fullmatch(r"[-+\u2212(\d.,\s)%]*\d[-+\d.,\s)%]*", cell)) or is_number(cell) for cell in cells)
    return 2 * numeric >= len(cells)
