"""Reads a table with a row for each sample or labelled interval."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from keras_mmfusion.data.names import brief, fold, id_key, say_which
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.source import Segment, Source
from keras_mmfusion.data.splitting import SPLITS, split_name
from keras_mmfusion.data.tables import clocks, headings
from keras_mmfusion.data.tables.columns import having, names_splits, stated_roles, tool_of
from keras_mmfusion.data.tables.table import MISSING, TRUTHS, Table

KEYS = ("id", "recording", "group")
TABLE_NAME = re.compile(r"(?:(.+?)[-_. ])?(labels?|annotations?|events)", re.IGNORECASE)


def describes_samples(table: Table) -> bool:
    """Whether its rows are samples or intervals, by its columns. The rows of other tables are steps."""
    keys, timed = headings.with_role(table.names, *KEYS), headings.with_role(table.names, "time")
    if timed or tool_of(table) or "frame" in map(fold, table.names) or {"prediction", "output_0"} & set(table.names):
        return False
    if headings.with_role(table.names, "start") and headings.with_role(table.names, "end", "duration"):
        return bool(keys or headings.with_role(table.names, "label")) or not all(map(table.is_numeric, table.names))
    rows = list(zip(*(table.head[name] for name in keys), strict=False))
    return bool(keys) and 3 * len(set(rows)) > len(rows)


class LabelTable:
    """`roles` starts with what the names and the options say. `segments` settles the other columns."""

    def __init__(self, table: Table, options: Options, source: Source) -> None:
        if not table.filled.any():
            raise ValueError(f"'{table.path}' has a header but no rows.")
        self.table, self.options, self.source = table, options, source
        self.count = int(table.filled.sum())
        self.roles = stated_roles(table, options)
        if options.labelled and not options.is_inherited("label") and not options.per_step:
            table.require(options.label_columns)
        free = [name for name in table.names if name not in self.roles and name not in table.unnamed]
        splits = [name for name in free if names_splits(table.texts(name))]
        for role in ("split", "label", "start", "end", "duration", *KEYS):
            named = headings.with_role(free, role) + (splits if role == "split" else [])
            named = [name for name in named if name not in self.roles]
            if role not in self.roles.values() or role in ("id", "recording"):
                self.roles |= dict.fromkeys(named if role in KEYS else named[:1], role)

    def segments(self, recordings: Sequence[str], used: Collection[str], timed: bool) -> list[Segment]:
        """A segment for each row. `used` are the columns that name the recordings."""
        table, roles, options = self.table, self.roles, self.options
        roles |= {name: "id" for name in used if name not in roles}
        spans, clock = self._spans(recordings) if timed else ([(-np.inf, np.inf)] * self.count, None)
        labels = self._labels(recordings) if options.labelled and not options.per_step else None
        people = [name for name in having(roles, "group") if not self._is_label_again(name, labels)]
        group = next(iter(people + [name for name in having(roles, "recording") if name not in used]), None)
        splits = having(roles, "split")
        if options.labelled and not options.like:
            self._check_others(labels, bool(people), bool(splits or options.split))
        described = {name: roles.get(name, "unused") for name in table.names if name not in table.unnamed}
        described |= {name: "unused" for name in having(roles, "group", "recording") if name not in used}
        self.source.reading.columns.setdefault("label table", described | ({group: "group"} if group else {}))

        nothing = [None] * self.count
        own_ids = [
            name for name in having(roles, "id") if name not in used and len(set(table.texts(name))) == self.count
        ]
        columns: Any = (
            labels or nothing,
            [cell or "test" for cell in table.texts(splits[0], required=options.labelled)] if splits else nothing,
            self._groups(group) if group else nothing,
            (table.texts(own_ids[0], required=True) if own_ids else nothing) if timed else recordings,
        )
        return [
            Segment(recording, *span, *parts)._replace(file=str(table.path), clock=clock)
            for recording, span, *parts in zip(recordings, spans, *columns, strict=True)
        ]

    def _spans(self, recordings: Sequence[str]) -> tuple[list[Any], str]:
        """With no ends, each label lasts until the recording's next."""
        table, roles = self.table, self.roles
        if "start" not in roles.values():
            roles[(having(roles, "time") or headings.with_role(table.names, "time"))[0]] = "start"
        names = [*having(roles, "start")[:1], *having(roles, "end", "duration")[:1]]
        for name in names:
            table.texts(name, required=True)
        dates = [n for n in table.names if n not in names and clocks.is_date_only("".join(table.head[n][:1]))]
        date = dates[0] if dates and clocks.is_of_day(table.texts(names[0])[0]) else None
        times = [
            clocks.read_times(table, n, self.options, "labels", None if roles[n] == "duration" else date) for n in names
        ]
        starts, ends = times[0].seconds[table.filled], times[-1].seconds[table.filled]
        if len(names) == 1:
            order = np.lexsort((starts, recordings))
            ends, owners = np.full(self.count, np.inf), np.array(recordings)[order]
            same = owners[1:] == owners[:-1]
            ends[order[:-1][same]] = starts[order[1:][same]]
        elif roles[names[1]] == "duration":
            ends = starts + ends
        return list(zip(starts.tolist(), ends.tolist(), strict=True)), times[0].clock

    def _groups(self, name: str) -> list[str]:
        """ "Ann" and "ann" are one person, who must stay in one split."""
        cells = self.table.texts(name, required=True)
        spelling = {id_key(cell): cell for cell, _ in reversed(Counter(cells).most_common())}
        usual = {cell: spelling[id_key(cell)] for cell in set(cells)}
        return [usual[cell] for cell in cells]

    def _is_label_again(self, name: str, labels: Sequence[Any] | None) -> bool:
        names_people = headings.hint(name)[0] == "group" and headings.words(name)[0] != "group"
        if labels is None or names_people or name in stated_roles(self.table, self.options):
            return False
        cells = self.table.texts(name)
        return len(set(cells)) == len(set(map(str, labels))) == len(set(zip(cells, map(str, labels), strict=True)))

    def _others(self) -> list[str]:
        table = self.table
        others = [name for name in table.names if name not in self.roles and any(table.texts(name))]
        others = [name for name in others if headings.hint(name)[0] not in ("counter", "time")]
        index = table.names[0] in table.unnamed and all(map(str.isdigit, table.texts(table.names[0])))
        return [name for name in others if not (index and name == table.names[0])]

    def _check_others(self, labels: Sequence[Any] | None, has_people: bool, has_splits: bool) -> None:
        """A column that sorts the rows may name people or folds, which a drawn split would ignore."""
        others = self._others()
        for name in () if has_splits else others:
            cells = self.table.texts(name)
            distinct = set(map(id_key, cells))
            fold_like = bool({"fold", "holdout", "test", "train"} & set(headings.words(name)))
            fold_like |= not set(map(split_name, distinct)).isdisjoint(SPLITS)
            if has_people and not fold_like:
                continue
            sorts = 3 - fold_like <= len(distinct) <= 0.75 * self.count and sum(map(bool, cells)) > 0.8 * self.count
            amounts = self.table.is_numeric(name) and any(re.search(r"\d[.,]\d", key) for key in distinct)
            if sorts and not amounts and not headings.is_measure(name) and not self._is_label_again(name, labels):
                raise ValueError(
                    f"The column {name!r} of '{self.table.path}' sorts the samples into {brief(sorted(distinct), 4)}. "
                    "If those are people or folds, a random split would mix them. "
                    + say_which(name, "group", "split", "unused")
                )
        if others:
            self.source.notes.say(f"The columns {brief(others)} of the label table are not used. `roles` overrules.")

    def _label_columns(self) -> list[str]:
        """With no column that is called a label, all that have no other meaning are labels."""
        if named := having(self.roles, "label"):
            return named
        table, names = self.table, self._others()
        for name in table.unnamed.intersection(names):
            raise ValueError(
                f"{name.capitalize()} of '{table.path}' has values but no name. Name it, as 'label' if it is."
            )
        if len(names) > 1:
            if not all(map(table.is_numeric, names)):
                raise ValueError(
                    f"Which of {brief(names)} in '{table.path}' is the label? Name it 'label', or give `label`."
                )
            self.source.notes.say(
                f"No column is called 'label', so the labels are {brief(names)}. `label` picks among them."
            )
        elif not names:
            self.source.notes.say(f"'{table.path}' has no label column among {brief(table.names)}.")
        self.roles |= dict.fromkeys(names, "label")
        return names

    def _labels(self, ids: Sequence[str]) -> list[Any] | None:
        table, options, names = self.table, self.options, self._label_columns()
        if not names:
            return None
        classes = {fold(name) for name in options.class_names or (options.like and options.like.class_names) or ()}
        if len(names) > 1 or headings.hint(names[0])[0] != "label":
            self.source.label_names = names
        if len(names) > 1:  # a blank is NaN: a target that is not known
            return table.numbers(names)[table.filled].tolist()
        cells = table.texts(names[0])
        for row, cell in enumerate(cells):
            if cell.lower() in MISSING - classes:
                place = table.place(np.flatnonzero(table.filled)[row], names[0])
                raise ValueError(f"The label of sample '{ids[row]}' is missing: {cell!r} in {place}.")
        whole = all(re.fullmatch(r"[-+]?\d{1,15}", cell) for cell in cells)
        if options.task == "regression":
            return table.numbers(names)[table.filled, 0].tolist()
        if whole or (options.task == "classification" and all(re.fullmatch(r"[-+]?\d{1,15}[.,]?0*", c) for c in cells)):
            return [int(re.split("[.,]", cell)[0]) for cell in cells]
        listed = options.task is not None or len(options.class_names or ()) > 1 or cells[0].lower() in TRUTHS
        return cells if listed or not table.is_numeric(names[0]) else table.numbers(names)[table.filled, 0].tolist()
