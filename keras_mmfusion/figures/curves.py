"""Learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_mmfusion.figures.canvas import canvas, short

History = Sequence[Mapping[str, float]]


def learning_curves(record: Mapping[str, Any]) -> Any:
    """A panel for each quantity that a training record has for both splits."""
    history = record["history"]
    names = sorted((name for name in history[0] if f"val_{name}" in history[0]), key=lambda name: name != "loss")
    epochs = range(1, len(history) + 1)
    with canvas(max(6.5, 4 * len(names)), 3.2) as figure:
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            for key, label in ((name, "training, with dropout and noise"), (f"val_{name}", "validation")):
                axes.plot(epochs, [logs[key] for logs in history], ".-", label=label)
            axes.axvline(record["best_epoch"], color="0.5", linestyle=":", label=f"kept: epoch {record['best_epoch']}")
            axes.set(xlabel="epoch", ylabel=name)
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.grid(axis="y", color="0.92")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def curves_of_models(histories: Mapping[str, Sequence[History]], metric: str, scores: Mapping[str, float]) -> Any:
    """Each model's runs, and their mean until the first one stops. One that has no epochs is a line at its score."""
    curves = {label: runs for label, runs in histories.items() if "val_loss" in runs[0][0]}
    name = metric if all(f"val_{metric}" in runs[0][0] for runs in curves.values()) else "loss"
    with canvas(8, max(4, 0.25 * len(histories))) as figure:
        axes, lines = figure.subplots(), {}
        for index, (label, runs) in enumerate(histories.items()):
            style = {"color": f"C{index}", "marker": "o^s"[index // 10 % 3], "markersize": 3}  # there are ten colours
            if label in curves:
                each = [[logs[f"val_{name}"] for logs in run] for run in runs]
                for values in each:
                    axes.plot(range(1, len(values) + 1), values, color=style["color"], alpha=0.2, linewidth=0.7)
                mean = np.mean(list(zip(*each, strict=False)), axis=1)
                (lines[label],) = axes.plot(range(1, len(mean) + 1), mean, **style)
            elif name == metric:
                lines[label] = axes.axhline(scores[label], linestyle="--", **style)
        axes.set(xlabel="epoch", ylabel=f"validation {name}")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.grid(axis="y", color="0.92")
        figure.legend(lines.values(), [short(label, 40) for label in lines], loc="outside right upper")
    return figure
