"""The figures of an explanation."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from keras_mmfusion.explaining.internals import Internal, Internals, StepAxis
from keras_mmfusion.figures.canvas import canvas, name_ticks, short

_LINE = 0.13  # inches for a word on an axis
_MOST_WORDS = 40
_EVEN = "weight, as a multiple of even attention"


def painters(internals: Internals, beta: float) -> dict[str, Callable[[], Any]]:
    """What can be drawn of these internals, by a name that is safe for a file."""

    def of_kind(kind: str) -> dict[tuple[str, ...], Internal]:
        return {name[1:]: internal for name, internal in internals.items() if name[0] == kind}

    found: dict[str, Callable[[], Any]] = {}
    between = of_kind("attention") | of_kind("self_attention")
    if pairs := {(names[0], names[-1]): internal for names, internal in between.items() if names}:
        found["attention"] = partial(all_pairs, pairs)
        for number, target in enumerate(dict.fromkeys(target for target, _ in pairs), start=1):
            sources = {source: internal for (t, source), internal in pairs.items() if t == target}
            found[f"attention-{number}-{re.sub(r'[^A-Za-z0-9_]+', '_', target)[:40]}"] = partial(heads, target, sources)
    if ("dot_product",) in internals:
        for block in range(len(internals["dot_product",].values)):
            found[f"scores-{block + 1}"] = partial(score_terms, internals, beta, block)
    if gates := of_kind("gates"):
        found["gates"] = partial(source_gates, gates)
    if ("memory",) in internals:
        found["memory"] = partial(memory, internals, of_kind("delta_attention"))
    return found


def streams(dropped: Mapping[str, float], noisy: Mapping[str, Sequence[float]], prediction: str, measure: str) -> Any:
    names = list(dropped)
    with canvas(6.5, 1.7 + 0.45 * len(names)) as figure:
        axes = figure.subplots()
        axes.use_sticky_edges = False  # or the bars would hide the line at zero
        axes.barh(np.arange(len(names)) - 0.2, list(dropped.values()), 0.38, label="stream dropped")
        if noisy:
            places, draws = np.array([names.index(name) + 0.2 for name in noisy]), np.array(list(noisy.values()))
            axes.barh(places, draws.mean(axis=1), 0.38, label="stream made noisy: the mean, and each draw")
            axes.plot(draws, places, "|", color="0.25")
        axes.axvline(0, color="black", linewidth=0.8)
        name_ticks(axes.yaxis, names)
        axes.set(xlabel=measure, ylim=(len(names) - 0.5, -0.5))
        figure.legend(loc="outside lower center", ncols=2)
        figure.suptitle(f"Prediction: {prediction}")
    return figure


def all_pairs(pairs: Mapping[tuple[str, str], Internal]) -> Any:
    """MulT: a row for each target and a column for each source."""
    rows = {target: internal.steps[0] for (target, _), internal in pairs.items()}
    # A missing stream is no source, though it has a row.
    found = {source: x.steps[1] for (_, source), x in pairs.items() if len(x.steps[1].positions)}
    columns = {name: found[name] for name in [*rows, *found] if name in found}
    maps = {
        (row, column): _times_even(pairs[target, source].values.mean(axis=(0, 1)))
        for row, target in enumerate(rows)
        for column, source in enumerate(columns)
        if (target, source) in pairs
    }
    title = "Attention from each row's stream to each column's\n(mean of the blocks and heads)"
    return _attention_grid(maps, _named(rows), _named(columns), title)


def heads(target: str, sources: Mapping[str, Internal]) -> Any:
    """MulT: for one target, a column for each source's block and a row for each head."""
    blocks = [(name, block) for name, internal in sources.items() for block in range(len(internal.values))]
    maps = {
        (head, column): _times_even(weights)
        for column, (name, block) in enumerate(blocks)
        for head, weights in enumerate(sources[name].values[block])
    }
    first = next(iter(sources.values()))
    rows = [(f"head {head + 1}", first.steps[0]) for head in range(first.values.shape[1])]
    columns = [
        (f"{'itself' if name == target else short(name)}\nblock {block + 1}", sources[name].steps[1])
        for name, block in blocks
    ]
    return _attention_grid(maps, rows, columns, f"What each step of {short(target)} attends to")


def _named(axes: Mapping[str, StepAxis]) -> list[tuple[str, StepAxis]]:
    return [(short(name), steps) for name, steps in axes.items()]


def _times_even(weights: np.ndarray) -> np.ndarray:
    """So that sources of different lengths can share a scale."""
    return weights * weights.shape[-1]


def _attention_grid(
    maps: Mapping[tuple[int, int], np.ndarray],
    rows: Sequence[tuple[str, StepAxis]],
    columns: Sequence[tuple[str, StepAxis]],
    title: str,
) -> Any:
    heights, widths = ([_inches(steps) for _, steps in side] for side in (rows, columns))
    with canvas(max(sum(widths) + 2.2, 5.5), max(sum(heights) + 1.7, 3.6)) as figure:
        panels = figure.subplots(len(rows), len(columns), squeeze=False, height_ratios=heights, width_ratios=widths)
        top = max(_high(list(maps.values())), 2)
        for (row, column), axes in np.ndenumerate(panels):
            values = maps.get((row, column), np.full([_count(rows[row][1]), _count(columns[column][1])], np.nan))
            image = _heat_map(axes, values, vmin=0, vmax=top)
        _label_grid(panels, rows, columns)
        figure.colorbar(image, ax=panels, label=_EVEN, extend="max", **_bar(figure, sum(heights)))
        figure.suptitle(title)
    return figure


def score_terms(internals: Internals, beta: float, block: int) -> Any:
    """GRAMformer: a row for each term of the scores and one for their softmax, and a column for each head."""
    attention, (queries, keys) = internals["attention",]
    terms = {"dot products": internals["dot_product",].values[block]}
    if ("volume",) in internals:
        terms[f"{-beta:g} x volume"] = -beta * internals["volume",].values[block]
    # The softmax ignores whatever a row has in common, so only the rest shows which term decides.
    centred = [term - term.mean(axis=-1, keepdims=True) for term in terms.values()]
    weights, height = _times_even(attention[block]), _inches(queries)
    with canvas(max(len(weights) * _inches(keys) + 2.2, 6.5), (len(terms) + 1) * height + 1.5) as figure:
        panels = figure.subplots(len(terms) + 1, len(weights), squeeze=False)
        for (row, head), axes in np.ndenumerate(panels[:-1]):
            image = _heat_map(axes, centred[row][head], **_around(0, np.stack(centred)))
        label = "less the row's mean"
        figure.colorbar(image, ax=panels[:-1], label=label, extend="both", **_bar(figure, len(terms) * height))
        for axes, values in zip(panels[-1], weights, strict=True):
            image = _heat_map(axes, values, vmin=0, vmax=max(_high([weights]), 2))
        figure.colorbar(image, ax=panels[-1], label="times even", extend="max", **_bar(figure, height))
        columns = [(f"head {head + 1}", keys) for head in range(len(weights))]
        _label_grid(panels, [(name, queries) for name in [*terms, "attention"]], columns)
        figure.supxlabel(_axis_name(keys), size="medium")
        figure.suptitle(f"Block {block + 1}: how each step of {short(queries.counted_in)} scores the other streams")
    return figure


def source_gates(gates: Mapping[tuple[str, ...], Internal]) -> Any:
    """GRAMformer: a panel for each block, with a row for each source."""
    means = np.stack([internal.values.mean(axis=1) for internal in gates.values()], axis=1)
    (steps,) = next(iter(gates.values())).steps
    with canvas(8, 1.8 + len(means) * (0.5 + 0.25 * len(gates))) as figure:
        panels = figure.subplots(len(means), squeeze=False, sharex=True)[:, 0]
        for block, axes in enumerate(panels):
            image = _heat_map(axes, means[block], **_around(0.5, means))
            name_ticks(axes.yaxis, [name for (name,) in gates])
            axes.set_title(f"block {block + 1}", size="medium")
        _step_ticks(axes.xaxis, steps, 10)
        axes.set_xlabel(_axis_name(steps))
        figure.colorbar(image, ax=panels, label="mean gate", extend="both")
        figure.suptitle("How far each source's gate is open")
    return figure


def memory(internals: Internals, attention: Mapping[tuple[str, ...], Internal]) -> Any:
    """MFN: the attention, the gates and the memory, with a row for each unit, over the steps."""
    middles = {"retain_gate": 0.5, "update_gate": 0.5, "memory": 0}
    heights = [max(1.5, 0.4 * len(attention))] * bool(attention) + [1.1] * len(middles)
    (steps,) = internals["memory",].steps
    bar = {"aspect": 10, "pad": 0.02, "extend": "both"}
    with canvas(8, 1.6 + 1.15 * sum(heights)) as figure:
        panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
        if attention:
            figure.colorbar(_delta_attention(panels[0], attention), label="times even", format="{x:g}", **bar)
        for axes, (name, middle) in zip(panels[-len(middles) :], middles.items(), strict=True):
            values = internals[name,].values
            figure.colorbar(_heat_map(axes, values, **_around(middle, values)), **bar)
            axes.set_ylabel("unit")
            axes.locator_params(axis="y", integer=True, nbins=4)
            axes.set_title(name.replace("_", " "), size="medium")
        _step_ticks(axes.xaxis, steps, 10)
        axes.set_xlabel(_axis_name(steps))
    return figure


def _delta_attention(axes: Any, attention: Mapping[tuple[str, ...], Internal]) -> Any:
    parts = [internal.values.sum(axis=0) for internal in attention.values()]
    sizes = np.array([len(part) for part in parts])
    ends = np.cumsum(sizes) - 0.5
    # One unit can take nearly all, so the scale is logarithmic.
    weights = np.maximum(np.concatenate(parts) * sizes.sum(), 0.1)
    image = _heat_map(axes, weights, norm="log", vmin=0.1, vmax=max(weights.max(), 10))
    for end in ends[:-1]:
        axes.axhline(end, color="white", linewidth=2)
    shares = [f"{short(name)}\n{part.sum(axis=0).mean():.0%}" for (name,), part in zip(attention, parts, strict=True)]
    axes.set_yticks(ends - sizes / 2, shares)
    axes.set_title("delta attention on each stream's LSTM units, and the stream's share", size="medium")
    return image


def _heat_map(axes: Any, values: np.ndarray, **style: Any) -> Any:
    axes.spines[:].set_visible(False)
    return axes.imshow(values, aspect="auto", **{"cmap": "viridis", "interpolation_stage": "data", **style})


def _high(arrays: Sequence[np.ndarray]) -> float:
    """The end of a colour scale. A few sharp peaks must not leave all else dark."""
    return float(np.quantile(np.concatenate([array.ravel() for array in arrays]), 0.995))


def _around(middle: float, values: np.ndarray) -> dict[str, Any]:
    reach = _high([np.abs(values - middle)]) or 0.5
    return {"cmap": "RdBu_r", "vmin": middle - reach, "vmax": middle + reach}


def _bar(figure: Any, height: float) -> dict[str, float]:
    """A colour bar of one thickness and at most one length, beside panels of so many inches."""
    length = min(height, 3.5)
    return {"shrink": length / height, "aspect": length / 0.13, "pad": 0.15 / figure.get_figwidth()}


def _count(steps: StepAxis) -> int:
    return max(len(steps.positions), 1)


def _inches(steps: StepAxis) -> float:
    return max(1.5, _LINE * min(len(steps.words or ()), _MOST_WORDS))


def _axis_name(steps: StepAxis) -> str:
    shared = "; the other streams are in step with it" if len(steps.streams) > 1 else ""
    return f"step of {short(steps.counted_in)}{shared}"


def _step_ticks(axis: Any, steps: StepAxis, most_numbers: int = 4) -> None:
    if steps.words:
        turned = {"rotation": 90} if axis.axis_name == "x" else {}
        name_ticks(axis, steps.words, _MOST_WORDS, size=8, **turned)
    else:
        name_ticks(axis, steps.positions.tolist() or ["missing"], most_numbers, size=8)


def _label_grid(
    panels: np.ndarray, rows: Sequence[tuple[str, StepAxis]], columns: Sequence[tuple[str, StepAxis]]
) -> None:
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[])
    for axes, (name, steps) in zip(panels[:, 0], rows, strict=True):
        _step_ticks(axes.yaxis, steps)
        axes.set_ylabel(name)
    for top, bottom, (name, steps) in zip(panels[0], panels[-1], columns, strict=True):
        top.set_title(name, size="medium")
        _step_ticks(bottom.xaxis, steps)
    panels[0, 0].figure.align_ylabels(panels[:, 0])
