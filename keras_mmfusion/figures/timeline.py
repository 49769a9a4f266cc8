"""Predictions along recordings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_mmfusion.figures.canvas import canvas, name_ticks, short

_MOST_PANELS = 6
_MOST_TARGETS = 4
_FLAGGED = {"color": "C3", "alpha": 0.18, "linewidth": 0}


class Panel(NamedTuple):
    """One recording.

    Attributes:
        starts, ends: Each row's times: numbers in `unit`, or pandas dates or durations.
        follows: For each row but the first, whether no pause parts it from the one before.
        classes: Which classes or labels [rows, outputs] are predicted; None for quantities.
        lines: The confidence [rows, 1], or the quantities.
    """

    name: str
    starts: Any
    ends: Any
    follows: np.ndarray
    classes: np.ndarray | None
    lines: np.ndarray
    flagged: np.ndarray
    unit: str


def timeline_plot(panels: Sequence[Panel], names: Sequence[str]) -> Any:
    """A lane for each class that occurs, above the confidence; or a line for each target. Flagged rows are shaded."""
    shown = panels[:_MOST_PANELS]
    heights = [_heights(panel) for panel in shown]
    totals = [sum(own) + 0.9 for own in heights]
    with canvas(10, sum(totals) + 0.3) as figure:
        parts = figure.subfigures(len(shown), height_ratios=totals, squeeze=False)[:, 0]
        for part, panel, own in zip(parts, shown, heights, strict=True):
            _draw(part.subplots(len(own), sharex=True, height_ratios=own, squeeze=False)[:, 0], panel, names)
        if len(panels) > len(shown):
            figure.suptitle(f"The first {len(shown)} of {len(panels)} recordings")
    return figure


def _heights(panel: Panel) -> list[float]:
    if panel.classes is None:
        return [1.5] * min(panel.lines.shape[1], _MOST_TARGETS)
    return [min(0.3 + 0.25 * panel.classes.any(axis=0).sum(), 8), 0.7]


def _draw(axes: Sequence[Any], panel: Panel, names: Sequence[str]) -> None:
    starts, ends = _time_axis(axes[-1], panel)

    def bars(rows: np.ndarray) -> list[tuple[float, float]]:
        """The start and length of each unbroken run."""
        joined = rows[1:] & rows[:-1] & panel.follows
        firsts, lasts = starts[rows & np.append(True, ~joined)], ends[rows & np.append(~joined, True)]
        return list(zip(firsts, lasts - firsts, strict=True))

    if panel.classes is not None:
        lanes = np.flatnonzero(panel.classes.any(axis=0)).tolist()
        for lane, index in enumerate(lanes):
            colour = f"C{(0, 1, 2, 4, 5, 6, 8, 9)[index % 8]}"  # red is for flags
            axes[0].broken_barh(bars(panel.classes[:, index]), (lane - 0.4, 0.8), color=colour, linewidth=0.3)
        name_ticks(axes[0].yaxis, [names[index] for index in lanes])
        axes[0].set_ylim(max(len(lanes), 1) - 0.4, -0.6)
        axes[1].set_ylim(0, 1.05)
    pauses = 2 * (np.flatnonzero(~panel.follows) + 1)
    edges = np.insert(np.stack([starts, ends], axis=1).ravel(), pauses, np.nan)
    titles = names if panel.classes is None else ["confidence"]
    for own, line, title in zip(axes[panel.classes is not None :], panel.lines.T, titles, strict=False):
        own.plot(edges, np.insert(np.repeat(line, 2), pauses, np.nan), color="0.25", linewidth=0.8)
        own.set_ylabel(short(title, 16))
    for own in axes if panel.flagged.any() else ():
        shade = own.broken_barh(bars(panel.flagged), (0, 1), transform=own.get_xaxis_transform(), **_FLAGGED)
        if own is axes[0]:
            own.legend([shade], ["flagged"], loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    axes[0].set_title(short(panel.name, 60), loc="left")
    axes[-1].set_xlim(starts[0], ends[-1])


def _time_axis(axes: Any, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Labels the axis, and returns the starts and ends as its coordinates."""
    from matplotlib import dates

    if panel.unit not in ("dates", "durations"):
        axes.set_xlabel(f"time ({panel.unit})")
        return np.asarray(panel.starts, "float64"), np.asarray(panel.ends, "float64")
    zone = getattr(panel.starts, "tz", None)
    formatter = dates.ConciseDateFormatter(
        locator := dates.AutoDateLocator(zone), zone, show_offset=panel.unit == "dates"
    )
    axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    axes.set_xlabel(f"time ({zone})" if zone else "time")
    starts, ends = (times.asi8 / (86400 * 1e6) for times in (panel.starts.as_unit("us"), panel.ends.as_unit("us")))
    return starts, ends
