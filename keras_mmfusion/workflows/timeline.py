"""What a model says along a continuous recording."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from keras_mmfusion import checks
from keras_mmfusion.data.source import Findings
from keras_mmfusion.figures import canvas
from keras_mmfusion.figures.timeline import Panel, timeline_plot
from keras_mmfusion.files import check_free, write_text
from keras_mmfusion.inference.continuous import table
from keras_mmfusion.inference.continuous.recorded import Scored, score_recordings
from keras_mmfusion.inference.continuous.settings import settings_for
from keras_mmfusion.inference.flags import warn_of_flags
from keras_mmfusion.inference.outputs import output_names, require_zoo_model
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.fusion_model import FusionModel


def timeline(
    model: FusionModel,
    data: Any,
    *,
    window: float | None = None,
    hop: float | None = None,
    rate: float | Mapping[str, float] | None = None,
    smooth: float = 0.0,
    episodes: bool = False,
    output: str | os.PathLike[str] | None = None,
    plot: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Runs a model along recordings, which are read as its training data was. Labels are ignored.

    Args:
        model: A trained model.
        data: A file, or a folder of one recording or many. Or a data frame with the columns of the training logs.
            Or a dict that has, for each stream, a data frame, a pair `(times, values)`, or only the values.
        window: The seconds that one prediction is made from, for a model that was trained without a `window`.
        hop: The seconds from one window to the next. The default is as in training, or else the window.
        rate: The steps a second of streams that have no times, or a dict of them by stream. For a model that
            does not know its rates, they are also those at which it was trained.
        smooth: Average the model's outputs over this many seconds around each window.
        episodes: Whether to merge successive windows that have the same prediction.
        output: A CSV file to write the table to.
        plot: A .png, .svg or .pdf file to draw it in.
        overwrite: Whether those files may replace existing ones.
        **options: Options of `mmf.data.load`, such as `time_unit` or `columns`.

    Returns:
        A row for each window that has data, with the columns `recording`, `start`, `end`, `prediction`,
            `confidence`, `coverage` and `flags`. The times are in the recording's own clock.
    """
    model = require_zoo_model(model)
    spec, settings = model.spec, settings_for(model, {**options, "window": window, "hop": hop, "rate": rate})
    smooth = checks.non_negative("smooth", smooth)
    if checks.flag("episodes", episodes) and task_of(spec).has_units:
        raise ValueError(f"`episodes` merges windows of one class, but the model's task is {spec.task}.")
    check_free([] if output is None else [Path(output)], overwrite)
    if plot is not None:
        canvas.check_destination(Path(plot), overwrite)

    notes = Findings()
    recordings = list(score_recordings(model, data, settings, notes))
    if not recordings:
        raise ValueError(" ".join([f"No window has steps of the streams {list(spec.streams)}.", *notes.lines()]))
    for line in notes.lines():
        warnings.warn(line, stacklevel=2)
    warn_of_flags([flags for own in recordings for flags in own.windows.flags])
    if smooth:
        recordings = [own._replace(windows=own.windows.smoothed(smooth)) for own in recordings]
    parts = []
    for name, windows, notation in recordings:
        rows = table.rows_of(name, windows, spec)
        parts.append(table.in_own_clock(table.as_episodes(rows, settings.hop) if episodes else rows, notation))
    result = pd.concat(parts, ignore_index=True)
    if output is not None:
        write_text(Path(output), table.as_csv(result).removesuffix("\n"))
    if plot is not None:
        panels = [_panel(own, spec, settings.hop) for own in recordings]
        canvas.save(timeline_plot(panels, output_names(model)), Path(plot))
    return result


def _panel(recording: Scored, spec: Spec, hop: float) -> Panel:
    name, windows, notation = recording
    follows = table.follows_on(windows.starts, windows.ends, hop)
    starts, ends = (table.written(x, notation) for x in table.without_overlap(windows.starts, windows.ends, follows))
    classes = None if task_of(spec).has_units else table.chosen(spec, windows.outputs)
    lines = windows.outputs if classes is None else table.confidence_of(spec, windows.outputs)[:, None]
    return Panel(name, starts, ends, follows, classes, lines, windows.flags != "", notation.unit if notation else "s")
