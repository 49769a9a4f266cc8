"""Predictions against the truth, for each kind of task."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_mmfusion import metrics
from keras_mmfusion.figures.canvas import canvas, grid, name_ticks, short

_MOST_COUNTS = 30  # more classes than this leave no room for numbers
_MOST_PANELS = 20
_MOST_POINTS = 20_000


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, names: Sequence[str], title: str) -> Any:
    """For class indices. It has the classes that occur on either side."""
    classes, indices = np.unique(np.concatenate([truth, predicted]), return_inverse=True)
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, tuple(np.split(indices, 2)), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = min(3.2 + 0.3 * len(classes), 13)
    with canvas(side + 1, side) as figure:
        axes = figure.subplots()
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        figure.colorbar(image, shrink=0.7, label="share of the true class")
        if len(classes) <= _MOST_COUNTS:
            for row, column in np.argwhere(counts):
                colour = "white" if shares[row, column] > 0.6 else "black"
                axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size="small")
        shown = [names[index] for index in classes]
        name_ticks(axes.xaxis, shown, rotation=45, ha="right", rotation_mode="anchor")
        name_ticks(axes.yaxis, shown)
        axes.set(xlabel="predicted", ylabel="true")
        figure.suptitle(title)
    return figure


def label_outcomes(truth: np.ndarray, predicted: np.ndarray, names: Sequence[str], title: str) -> Any:
    """For boolean [N, labels]: each label's confusion matrix as a bar, without the true negatives."""
    outcomes = {"found": truth & predicted, "missed": truth & ~predicted, "false alarm": ~truth & predicted}
    with canvas(7, min(1.8 + 0.28 * len(names), 16)) as figure:
        axes, left = figure.subplots(), np.zeros(len(names))
        for (label, cases), colour in zip(outcomes.items(), ("C0", "C1", "0.7"), strict=True):
            axes.barh(range(len(names)), cases.sum(axis=0), left=left, color=colour, label=label)
            left = left + cases.sum(axis=0)
        name_ticks(axes.yaxis, names)
        axes.set(xlabel="samples", xlim=(0, 1.03 * max(left.max(), 1)), ylim=(len(names) - 0.5, -0.5))
        axes.locator_params(axis="x", integer=True)
        figure.legend(loc="outside lower center", ncols=3)
        figure.suptitle(title)
    return figure


def scatter_plot(truth: np.ndarray, predicted: np.ndarray, names: Sequence[str], title: str) -> Any:
    """For [N, targets]: a panel for each target."""
    count = min(len(names), _MOST_PANELS)
    if count < len(names):
        title += f"; the first {count} of {len(names)} targets"
    points = np.random.default_rng(0).permutation(len(truth))[:_MOST_POINTS]
    if len(points) < len(truth):
        title += f"; {len(points):,} of {len(truth):,} points"
    rows, columns = grid(count, 5)
    side = 4.8 if count == 1 else 3
    with canvas(side * columns, side * rows + 0.5) as figure:
        for target, name in enumerate(names[:count]):
            axes = figure.add_subplot(rows, columns, target + 1)
            x, y = truth[:, target], predicted[:, target]
            opacity = np.clip(20 / len(points) ** 0.5, 0.1, 0.8)
            axes.scatter(x[points], y[points], 12, alpha=opacity, linewidths=0, rasterized=True)
            ends = [np.nanmin([x, y]), np.nanmax([x, y])]
            axes.plot(ends, ends, color="0.5", linewidth=1)
            scores = metrics.regression(x[:, None], y[:, None])
            found = f"MAE {scores['mae']:.3g}, correlation {scores['corr']:.2f}" if scores else "no known values"
            heading = f"{short(name)}\n" if count > 1 else ""
            axes.set_title(heading + found, size="medium")
            axes.set(xlabel="true", ylabel="predicted", box_aspect=1)
        figure.suptitle(title)
    return figure
