"""Decides what each column of a table of steps is, by its values and its name."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from keras_mmfusion.data.leaks import FEWEST_ROWS
from keras_mmfusion.data.names import brief, fold, say_which
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.source import Findings
from keras_mmfusion.data.splitting import SPLITS, split_name
from keras_mmfusion.data.tables import clocks, headings
from keras_mmfusion.data.tables.table import MISSING, Table

Roles = dict[str, str]
_JUDGED_ROWS = 3000
_UNIT_RATIOS = np.array([1, 1e3, 1e6, 1e9, 1e-3, 1e-6, 1e-9, 1 / 60, 1 / 3600, 1 / 86400, 1 / 86400e3])
_EVERYDAY_WORDS = ("segment", "run", "take", "sample", "series", "item", "record", "activity", "target")
_OPENFACE = ("face", "face_id", "confidence", "success")


def having(roles: Roles, *wanted: str) -> list[str]:
    return [name for role in wanted for name, own in roles.items() if own == role]


def tool_of(table: Table) -> str | None:
    names = set(map(fold, table.names[:6]))
    if "confidence" in names and names & {"success", "face"}:
        return "OpenFace"
    first = ["".join(table.head[name][:1]) for name in table.names[:2]]
    wrapped = fold(table.names[0]) == "file" and " day" in first[-1]
    return "openSMILE" if wrapped or names & {"frametime", "frame_time"} or first[0].startswith("'") else None


def stated_roles(table: Table, options: Options) -> Roles:
    """What the options and the model say of this table's columns."""
    predicted = options.like.class_names if options.like and options.task != "classification" else None
    spelled = {key(name): name for key in (fold, str) for name in table.names}
    labels = options.label_columns
    if not set(map(fold, labels)) & spelled.keys() and set(map(fold, predicted or ())) <= spelled.keys():
        labels = list(predicted or ())
    stated = {**dict.fromkeys(labels, "label"), **({options.group: "group"} if options.group else {})}
    found = {
        spelled.get(name, spelled.get(fold(name))): role for name, role in (stated | dict(options.roles or {})).items()
    }
    return {name: role for name, role in found.items() if name}


def names_splits(cells: Sequence[str]) -> bool:
    """Whether most of the distinct cells are names of splits."""
    distinct = {split_name(cell) for cell in cells if cell}
    return len(distinct & set(SPLITS)) > len(distinct) / 2


def decide(table: Table, options: Options, notes: Findings, is_log: bool, inputs: Sequence[str] = ()) -> Roles:
    """Each column's role. `inputs` are features for certain. Only a log has its labels on its rows."""
    roles = dict.fromkeys(inputs, "feature") | stated_roles(table, options)
    start, tool = table.rows(0, _JUDGED_ROWS), tool_of(table)
    for name in table.names:
        if tool == "OpenFace" and fold(name) in _OPENFACE:
            roles[name] = "quality"
        elif name in table.unnamed and table.has_header and name not in roles:
            if name != table.names[0] and any(table.runs(name)[1]):
                raise ValueError(f"{name.capitalize()} of '{table.path}' has values but no name.")
            roles[name] = "unused"
    if not table.has_header and tool:
        roles[table.names[0]] = "id"
    rest = [name for name in table.names if name not in roles]
    numeric = [name for name in rest if table.is_numeric(name)]
    values = dict(zip(numeric, start.numbers(numeric)[start.filled].T, strict=True)) if numeric else {}
    _find_clocks(table, roles, values, tool, notes)
    if "label" not in roles.values() and (options.label is None or options.is_inherited("label") or not is_log):
        named = [name for name in headings.with_role(table.names, "label") if name not in roles]
        named = [name for name in named if (is_log and options.per_step) or _in_stretches(table, name, values)]
        roles |= dict.fromkeys(named[:1], "label")
    for name in (name for name in table.names if name not in roles):
        roles[name] = _by_name(table, name, values, roles)
    for name in having(roles, "text"):
        roles[name] = _of_text(table, name, roles, options, notes, is_log)
    for extra in headings.with_role(having(roles, "group"), "group")[1:]:
        roles[extra] = "recording" if extra not in stated_roles(table, options) else "group"
    if unused := [name for name in rest if roles[name] == "unused" and headings.hint(name)[0] != "counter"]:
        notes.say(f"The columns {brief(unused)} are not inputs: they hold text, times or labels. `roles` overrules.")
    return {name: roles[name] for name in table.names}


def _find_clocks(table: Table, roles: Roles, values: dict[str, np.ndarray], tool: str | None, notes: Findings) -> None:
    """Gives one column the role "time", or two "start" and "end". Other clocks and counters are unused."""
    free = [name for name in table.names if name not in roles]
    texts = [n for n in free if n not in values and clocks.is_time_text(next(filter(None, table.head[n]), ""))]
    if not table.has_header and not texts:
        free = free[:1]  # a bare array has its clock first, if at all
    starts, ends = (headings.with_role(free, role)[:1] for role in ("start", "end"))
    if starts and ends and not having(roles, "time") and _are_intervals(starts[0], ends[0], values, texts):
        roles |= {starts[0]: "start", ends[0]: "end"}
    exact = [name for name in headings.with_role(free, "time") if "(" not in name or headings.time_unit(name)]
    timed = [name for name in free if name in values and _is_clock(name, table.units.get(name, ""), values[name])]
    found = [name for name in free if name in (*texts, *exact, *timed) and name not in roles]
    rising = [name for name in free if name in values and name not in (*found, *roles) and _rises(values[name])]
    suspects = [n for n in rising if not headings.is_measure(n) and not _is_moving_channel(n, rising, table.names)]
    if not table.has_header:
        suspects = free if not texts and _rises(values.get(free[0], np.zeros(0))) and len(table.names) > 1 else []
    if not found and not having(roles, "time", "start"):
        fewest = 0 if tool and not table.has_header else FEWEST_ROWS
        found = [name for name in suspects if _is_unnamed_clock(name, _known(values[name]), fewest)][:1]
        if found and not tool and headings.words(found[0]) != ("t",):
            notes.say(f"The column {found[0]!r} rises steadily from 0, so it is read as the time. `roles` overrules.")

    def rank(name: str) -> tuple[int, ...]:
        fine = len(set(table.head[name])) == len(table.head[name])
        dated = name in texts or (name in values and bool(clocks.epoch_unit(values[name])))
        levels = len(np.unique(values.get(name, ())))
        return not clocks.is_date_only("".join(table.head[name][:1])), fine, name in exact, dated, levels

    found.sort(key=rank, reverse=True)
    roles |= dict.fromkeys(found, "unused")
    if found and "time" not in roles.values() and ("start" not in roles.values() or found[0] in exact):
        roles |= dict.fromkeys(having(roles, "start", "end"), "unused") | {found[0]: "time"}
        if clocks.is_of_day("".join(table.head[found[0]][:1])):
            roles |= dict.fromkeys([n for n in texts if clocks.is_date_only("".join(table.head[n][:1]))][:1], "date")
    main = having(roles, "time", "start")
    for name in (name for name in suspects if name not in roles and len(values[name]) >= FEWEST_ROWS):
        own, first = values[name], abs(_known(values[name])[0])
        steady, exact_pace = _is_steady(own), _is_steady(own, 0.02)
        if (steady and not (_known(own) % 1).any()) or (main and _keeps_pace(own, _seconds(table, main[0], values))):
            roles[name] = "unused"
        # A clock starts at 0 or has run for long, and a temperature does neither.
        elif (exact_pace and first <= 1) if main else (exact_pace or (steady and not 1 < first < 100)):
            raise ValueError(
                f"The column {name!r} of '{table.path}' rises as steadily as a clock. "
                + say_which(name, "time", "unused", "feature")
            )
        elif exact_pace:
            notes.say(f"The column {name!r} rises as steadily as a clock, but is read as a feature. `roles` overrules.")
    if len(table) > _JUDGED_ROWS:
        still = [n for n in values if n not in roles and len(np.unique(values[n])) <= 2 and not headings.is_measure(n)]
        roles |= {name: "unused" for name in still if _ticks_slowly(table, name)}


def _ticks_slowly(table: Table, name: str) -> bool:
    """Whether it only rises, by equal amounts and after equal stretches of rows, as a count of minutes does."""
    values = table.numbers([name])[:, 0]
    ticks = np.flatnonzero(np.diff(values)) + 1
    if len(ticks) < 3 or not np.all(values[ticks] > values[ticks - 1]):
        return False
    return _is_steady(values[ticks], 0.02) and _is_steady(ticks, 0.02)


def _seconds(table: Table, name: str, values: dict[str, np.ndarray]) -> np.ndarray | None:
    start = table.rows(0, _JUDGED_ROWS)
    with suppress(ValueError):
        return values[name] if name in values else clocks.read_times(start, name, Options(), None).seconds[start.filled]
    return None


def _known(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


def _rises(values: np.ndarray) -> bool:
    """Whether it moves, and hardly ever the other way. A file may start with its latest row."""
    gaps = np.diff(_known(values))
    ups, downs = int(np.sum(gaps > 0)), int(np.sum(gaps < 0))
    return min(ups, downs) <= 0.25 * max(ups, downs) > 0


def _is_steady(values: np.ndarray, jitter: float = 0.5) -> bool:
    gaps = np.diff(_known(values))
    usual = np.median(gaps)
    return bool(np.mean(np.abs(gaps - usual) < jitter * abs(usual)) >= 0.8)


def _is_moving_channel(name: str, rising: Sequence[str], names: Sequence[str]) -> bool:
    """An axis may move steadily. Of several numbered channels, the only one that does may be their clock."""
    kin = [other for other in names[:50] if headings.words(other)[:-1] == headings.words(name)[:-1]]
    stands_out = name[-1].isdigit() and len(kin) > 2 and len(set(kin) & set(rising)) == 1
    return headings.is_channel(name, names) and not stands_out


def _is_unnamed_clock(name: str, known: np.ndarray, fewest_rows: int) -> bool:
    """Whether it rises steadily from 0. `t` needs less, but is as often a temperature."""
    if headings.words(name) == ("t",):
        return _is_steady(known, 0.02 if 1 < known[0] < 100 else 0.5)
    first_tick = 1.01 * np.median(np.diff(known)) * (len(known) >= FEWEST_ROWS)
    return bool(len(known) >= fewest_rows and _is_steady(known) and (known % 1).any() and 0 <= known[0] <= first_tick)


def _is_clock(name: str, unit: str, values: np.ndarray) -> bool:
    known = _known(values)
    about_time = headings.is_about_time(name) and headings.words(name) not in (("t",), ("s",))
    if clocks.epoch_unit(known):  # stamps of arrival may jitter by more than a step
        return about_time or _rises(known) or (len(known) > 2 and np.ptp(known) < 1e-4 * known[0])
    return (about_time or (bool(headings.time_unit("", unit)) and len(known) > 1 and known[0] == 0)) and _rises(known)


def _keeps_pace(values: np.ndarray, clock: np.ndarray | None) -> bool:
    """Whether it is the clock in another unit or from another start."""
    if clock is None:
        return False
    gaps, ticks = np.diff(values), np.diff(clock)
    gaps *= -1 if np.nanmedian(gaps) * np.nanmedian(ticks) < 0 else 1  # a countdown
    together = (gaps * np.nanmedian(ticks) >= 0) & (ticks * np.nanmedian(ticks) >= 0)
    pauses = np.abs(ticks) > 20 * np.abs(ticks[ticks != 0]).min(initial=np.inf, where=True) + np.nanmean(np.abs(ticks))
    ours, theirs = (np.cumsum(x[together & ~pauses]) for x in (gaps, ticks))
    if len(ours) < 2 or not np.ptp(ours) or not np.ptp(theirs) or np.corrcoef(ours, theirs)[0, 1] < 0.99:
        return False
    return bool(np.abs(ours[-1] / theirs[-1] / _UNIT_RATIOS - 1).min() < 0.01 + 1 / np.count_nonzero(gaps))


def _are_intervals(start: str, end: str, values: dict[str, np.ndarray], texts: Sequence[str]) -> bool:
    if start not in values or end not in values:
        return start in texts
    ordered = _rises(values[start]) or len(values[start]) == 1 or not values[start].any()
    meet = np.allclose(values[end][:-1], values[start][1:]) and len(values[start]) > 1
    likely = meet or len(values[start]) >= FEWEST_ROWS or "start" in headings.words(start)
    return ordered and likely and bool(np.all(values[end] >= values[start]))


def _in_stretches(table: Table, name: str, values: dict[str, np.ndarray]) -> bool:
    """Whether it holds text, or numbers that stay the same over stretches of rows."""
    if name not in values:
        return True
    whole = not (_known(values[name]) % 1).any() and fold(name) not in _EVERYDAY_WORDS
    stretches = 1 + int(np.count_nonzero(np.diff(np.nan_to_num(values[name], nan=-1))))
    quarter = len(values[name]) / 4
    return stretches <= max(quarter, 1) or (whole and len(np.unique(values[name])) <= max(quarter, 2))


def _by_name(table: Table, name: str, values: dict[str, np.ndarray], roles: Roles) -> str:
    role, own = headings.hint(name)[0], values.get(name)
    whole = own is None or not (_known(own) % 1).any()
    if own is not None and not len(_known(own)) and not set(table.runs(name)[1]) - MISSING and role:
        return "unused"
    if role in ("group", "recording", "id", "split") and whole and _in_stretches(table, name, values):
        # Text that changes with every row, such as a word or a picture's name, divides nothing.
        each_row = own is None and len(table) > 2 and len(table.runs(name)[0]) == len(table) and having(roles, "time")
        all_differ = len(set(table.head[name])) == len(table.head[name])
        return "unused" if each_row and all_differ and not tool_of(table) else role
    if own is None:
        return "split" if names_splits(table.runs(name)[1]) else "text"
    counts = whole and np.mean(np.isin(np.diff(own), (0, 1, -1))) > 0.9 and _rises(own) if len(own) > 1 else whole
    counts = counts or (whole and len(own) >= FEWEST_ROWS and _is_steady(own)) or (whole and fold(name) == "frame")
    if (role in ("counter", "id") or headings.is_numbering(name)) and counts:
        return "unused"
    coded = whole and headings.is_about_labels(name) and not headings.is_measure(name)
    if coded and _in_stretches(table, name, values):
        return "unused"
    calendar = headings.words(name) in [(word,) for word in ("year", "month", "day", "hour", "minute", "second")]
    return "unused" if calendar and whole else "feature"


def _of_text(table: Table, name: str, roles: Roles, options: Options, notes: Findings, is_log: bool) -> str:
    """A column of text with an unknown name is a remark, the label, the label in other words, or unclear."""
    starts, cells = table.runs(name)
    lengths = np.diff(starts, append=len(table))
    filled = sum(length for length, cell in zip(lengths.tolist(), cells, strict=True) if cell)
    distinct = set(cells) - {""}
    if not is_log or not options.labelled or options.like or len(table) < FEWEST_ROWS or not distinct:
        return "unused"
    if len(distinct) > len(table) / 4 or ((labels := having(roles, "label")) and filled < len(table) / 2):
        return "unused"
    only = len(having(roles, "text")) == 1 and len(distinct) > 1
    if not labels and not options.per_step and only and len(starts) <= len(table) / 4:
        notes.say(f"No column is called 'label', so the labels are those of {name!r}. `label` picks another.")
        return "label"
    same_stretches = labels and np.array_equal(table.runs(labels[0])[0], starts)
    same = same_stretches and len(set(zip(cells, table.runs(labels[0])[1], strict=True))) <= len(set(cells))
    if len(distinct) == 1 or same:
        return "unused"
    raise ValueError(
        f"The column {name!r} of '{table.path}' sorts the rows into {brief(sorted(distinct), 4)}, which may be "
        "people, trials or labels. " + say_which(name, "group", "recording", "label", "unused")
    )
