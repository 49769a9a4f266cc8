"""A score as each stream is removed, made noisy, or loses a stretch of time."""

from typing import Any

from keras_mmfusion.figures.canvas import canvas, name_ticks, short

_AXES = {"noise": "noise, in standard deviations", "gap": "share of the steps lost"}
_TITLES = {"removed": "One stream removed", "noise": "Noise on one stream", "gap": "A gap in one stream"}
_SLANTED: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
_MARKERS = "osD^v"


def robustness_plot(table: Any, metric: str) -> Any:
    """For the data frame of `mmf.robustness`: a panel for each kind of change."""
    intact, streams = table.iloc[0], table["stream"].iloc[1:].unique().tolist()
    changes = [change for change in _TITLES if (table["change"] == change).any()]
    styles = {name: {"color": f"C{i}", "marker": _MARKERS[(i + i // 10) % 5]} for i, name in enumerate(streams)}
    with canvas(max(3.6 * len(changes), 6.5), 3.9 + 0.2 * (len(streams) // 4)) as figure:
        panels = figure.subplots(1, len(changes), sharey=True, squeeze=False)[0]
        for axes, change in zip(panels, changes, strict=True):
            for name, rows in table[table["change"] == change].groupby("stream", sort=False):
                scores = [intact[metric], *rows[metric]]
                if change == "removed":  # the space keeps a name that starts with _ in the legend
                    axes.plot([streams.index(name)] * 2, scores, markevery=[1], label=f" {short(name)}", **styles[name])
                else:
                    axes.plot([0, *rows["level"]], scores, markersize=4, **styles[name])
            axes.axhline(intact[metric], color="0.3", linestyle="--", linewidth=1, label="unchanged")
            if (baseline := f"baseline_{metric}") in table:
                axes.axhline(intact[baseline], color="0.5", linestyle=":", label="baseline")
            axes.set(title=_TITLES[change], xlabel=_AXES.get(change))
            axes.grid(axis="y", color="0.92")
        name_ticks(panels[0].xaxis, streams, **(_SLANTED if len("".join(streams)) > 24 else {}))
        panels[0].set(xlim=(-0.5, len(streams) - 0.5), ylabel=f"{short(metric)}, on {intact['samples']:,} samples")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2 + len(changes))
    return figure
