"""A model's scores as each of its streams fails."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.data.disturbances import Interrupted, Noisy
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.explaining.sample import encoder_of
from keras_mmfusion.figures import canvas
from keras_mmfusion.figures.robustness import robustness_plot
from keras_mmfusion.inference.outputs import model_outputs
from keras_mmfusion.inference.scoring import OwnMetrics, Scale, output_rows, scorer_for
from keras_mmfusion.inference.unseen import to_score
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.fusion_model import FusionModel


def robustness(
    model: FusionModel,
    split: Split | str | os.PathLike[str],
    *,
    noise: Sequence[float] = (0.25, 0.5, 1.0, 2.0),
    gaps: Sequence[float] = (0.1, 0.25, 0.5, 0.75),
    seed: int = 0,
    plot: str | os.PathLike[str] | None = None,
    metric: str | None = None,
    overwrite: bool = False,
    batch_size: int = 32,
    metrics: OwnMetrics = None,
    per_output: bool = False,
    sentiment: Scale = None,
    sentiment_target: str | int | None = None,
    include_seen: bool = False,
) -> pd.DataFrame:
    """The scores of `evaluate` with one stream at a time removed, made noisy, or interrupted.

    Args:
        model: A zoo model.
        split: Such as `data.test`; or a path, which is read as in training, for its test split.
        noise: Strengths of Gaussian noise, in each feature's standard deviations over the split.
        gaps: Shares of its steps that each sample loses, in one stretch at a random place.
        seed: The seed of the noise and of those places.
        plot: A .png, .svg or .pdf file for a picture of one metric.
        metric: That metric. The default is `accuracy`; for multilabel `f1_macro`; for regression `mae`.
        overwrite: Whether to replace that file.
        batch_size: As in `evaluate`.
        metrics: As in `evaluate`.
        per_output: As in `evaluate`.
        sentiment: As in `evaluate`.
        sentiment_target: As in `evaluate`.
        include_seen: As in `evaluate`.

    Returns:
        A row for each trial: its `change` ("none" in the first row, then "removed", "noise" or "gap"), the `stream`,
            the `level` of the change, and a column for each score.
    """
    checks.positive("batch_size", batch_size)
    noise = sorted({checks.non_negative("noise", level) for level in np.ravel(noise).tolist()})
    gaps = sorted({checks.rate("gaps", level) for level in np.ravel(gaps).tolist()})
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"`seed` must be a whole number of at least 0, but is {seed!r}.")
    if plot is not None:
        canvas.check_destination(Path(plot), overwrite)
    model, split, seen = to_score(model, split, include_seen)
    split, scorer = scorer_for(
        model, split, metrics=metrics, per_output=per_output, sentiment=sentiment, sentiment_target=sentiment_target
    )
    counts = {"samples": len(split)} | ({"seen": seen} if seen else {})

    def scores_of(changed: Split) -> dict[str, float]:
        outputs = model_outputs(model, changed, batch_size)
        if split.spec.per_step:  # a model has no output where no stream is left, but the step still has targets
            outputs[~changed.real_steps()] = split.prior
        return counts | scorer(split.target_rows(), output_rows(split, outputs), split.prior)

    intact = scores_of(split)
    metric = checks.one_of("metric", metric or task_of(model.spec).objective, intact)
    rows = [{"change": "none", "stream": "", "level": 0.0, **intact}]
    masked = split.uneven or not model.padding_is_data
    for change, name, level, stream in _changes(model, split, noise, gaps, seed):
        changed = replace(split, streams=split.streams | {name: stream}, uneven=masked)
        rows.append({"change": change, "stream": name, "level": level, **scores_of(changed)})
    table = pd.DataFrame(rows)
    if plot is not None:
        canvas.save(robustness_plot(table, metric), Path(plot))
    return table


def _changes(
    model: FusionModel, split: Split, noise: Sequence[float], gaps: Sequence[float], seed: int
) -> Iterator[tuple[str, str, float, Ragged]]:
    """Each trial's kind of change, its stream, its level, and that stream after the change."""
    # A stream has one seed for all levels, so that chance does not make its curve jagged.
    own: dict[str, dict[str, Any]] = {
        name: {**vars(stream), "seed": (seed, index)}
        for index, (name, stream) in enumerate(split.streams.items())
        if name in model.reads
    }
    # Weights that never saw a mask know a missing step only as zeros.
    zeros = model.padding_is_data
    for name in own:
        yield "removed", name, 1.0, Interrupted(**own[name], share=1.0, as_zeros=zeros)
    for name in own:
        # A token id plus noise is no token.
        if noise and not ((encoder := encoder_of(model, name)) and encoder.signature.takes_ids):
            deviation = split.streams[name].moments()[1]
            yield from (("noise", name, level, Noisy(**own[name], deviation=level * deviation)) for level in noise)
    for name in own:
        yield from (("gap", name, level, Interrupted(**own[name], share=level, as_zeros=zeros)) for level in gaps)
