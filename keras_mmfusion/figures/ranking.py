"""The models of a comparison, side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_mmfusion.figures.canvas import canvas, short


def ranking(rows: Sequence[Mapping[str, Any]], scores: Mapping[str, Sequence[np.ndarray]], title: str) -> Any:
    """A panel for each entry of `scores`, which holds every row's; then the rows' parameters and seconds."""
    places, count = np.arange(len(rows)), len(scores)
    colours = ["C0" if row["stream"] is None else "C1" for row in rows]
    with canvas(5.5 + 3 * count, 1.3 + 0.32 * len(places)) as figure:
        panels = figure.subplots(1, count + 2, sharey=True, width_ratios=[3] * count + [2, 2])
        for axes, (name, each) in zip(panels, scores.items(), strict=False):
            for place, own, colour in zip(places, each, colours, strict=True):
                spread = own.std(ddof=1) if len(own) > 1 else None
                axes.plot(own, np.full(len(own), place), "|", color="0.3", markersize=11)
                axes.errorbar(own.mean(), place, xerr=spread, fmt="o", color=colour)
            axes.set_xlabel(name)
            axes.grid(color="0.92")
        costs = {"parameters": ("parameters", "{:,.0f}"), "seconds": ("seconds to train", "{:,.1f}")}
        for axes, (key, (name, form)) in zip(panels[count:], costs.items(), strict=True):
            bars = axes.barh(places, [row[key] for row in rows], 0.6, color=colours)
            axes.bar_label(bars, fmt=form, padding=3, fontsize="small")
            axes.set(xlabel=name, xticks=[], xmargin=0.4)
        panels[0].set_yticks(places, [short(row["label"], 40) for row in rows])
        panels[0].set_ylim(len(places) - 0.5, -0.5)
        figure.suptitle(title, fontsize="medium")
    return figure
