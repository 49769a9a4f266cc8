"""Verified export to TF Serving, TFLite and ONNX, from any backend."""

import os
import tempfile
from functools import partial
from pathlib import Path

from keras_mmfusion import checks, extras
from keras_mmfusion.data.dataset import Dataset, Split
from keras_mmfusion.exporting import formats
from keras_mmfusion.exporting.conversion import Job, convert_on_tensorflow, size_of
from keras_mmfusion.exporting.form import Static, choose_form
from keras_mmfusion.exporting.probes import TOLERANCES, make_probes, sampled_probe
from keras_mmfusion.exporting.report import ExportReport, metrics_change
from keras_mmfusion.exporting.streaming import check_streamable
from keras_mmfusion.inference.outputs import read_streams, require_zoo_model
from keras_mmfusion.workflows.evaluate import evaluate
from keras_mmfusion.zoo.copying import copy_of
from keras_mmfusion.zoo.fusion_model import FusionModel


def export(
    model: FusionModel,
    path: str | os.PathLike[str],
    *,
    static: Static | None = None,
    masks: bool | None = None,
    quantize: str | None = None,
    streaming: bool | str = False,
    waveform: bool = False,
    data: Dataset | Split | None = None,
    overwrite: bool = False,
) -> ExportReport:
    """Converts a model, runs the result in its runtime, and puts it in place only if it agrees with Keras.

    Args:
        model: A zoo model, on any backend. Mixed precision is exported as float32.
        path: A .tflite or .onnx file; or a folder, which gets the next numbered version for TF Serving.
        static: True fixes the shapes to one sample of the model's usual lengths or, with `data`, of its longest.
            A number, or a dict by stream, gives the steps. By default only "full_int8" is static.
        masks: Whether a static artifact takes masks. By default it does only if `data` has samples that need them.
        quantize: For a TFLite file. "float16" and "int8" store its kernels in that type. "full_int8" also computes
            in integers, with ranges that it measures on `data`.
        streaming: Export one step of a recurrent model, with an explicit state. True scores the latest window;
            "cumulative" scores all steps so far, and is for the plain form.
        waveform: Whether the streams that `LogMel` made are given as 16 kHz sound, with `LogMel` inside the artifact.
        data: A dataset, on whose test split both the model and the artifact are scored; or the split to score.
            "full_int8" calibrates on the training and validation splits that go with it, or else on the split itself.
        overwrite: Whether to replace an existing file. A version for TF Serving is never replaced.
    """
    model = require_zoo_model(model, data.train if isinstance(data, Dataset) else data)
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ValueError(f"`path` must name a file or a folder, but is {path!r}.")
    path = Path(path).expanduser()
    target = formats.format_for(path)
    scored, calibrating = _splits(model, data)
    form = choose_form(model, [*scored, *calibrating], static, masks, quantize, streaming, waveform)
    if quantize and target is not formats.TFLITE:
        raise ValueError(f"`quantize` is for .tflite files, but '{path}' asks for {target.name}.")
    if streaming:
        check_streamable(model, streaming)
    formats.check_destination(path, checks.flag("overwrite", overwrite))
    extras.require(f"Export to {target.name}", "export", *target.packages)

    score = partial(evaluate, split=scored[0]) if scored else None
    before = score(model) if score else None
    exact = model if model.compute_dtype == "float32" else copy_of(model, dtype="float32")
    samples = sampled_probe(exact, form, calibrating) if quantize == "full_int8" else None
    with tempfile.TemporaryDirectory() as folder:
        job = Job(target, Path(folder, "artifact"), form, make_probes(exact, form), samples, score)
        outcome = convert_on_tensorflow(model, job)
        written = formats.put_in_place(job.artifact, path, overwrite)
    return ExportReport(
        written,
        target.name,
        size_of(written),
        outcome.float32_bytes,
        outcome.difference,
        TOLERANCES[quantize],
        outcome.description,
        metrics_change(before, outcome.metrics) if before and outcome.metrics else None,
        *outcome.micro,
    )


def _splits(model: FusionModel, data: Dataset | Split | None) -> tuple[list[Split], list[Split]]:
    """The split to score, if there is one with labels, and those to calibrate on."""
    if data is None:
        return [], []
    if isinstance(data, Dataset):
        scored, others = data.test, [data.train, data.valid]
    elif isinstance(data, Split):
        scored, others = data.require_samples(), list(data.fitted_on)
    else:
        raise ValueError(f"Give a split, such as `data.test`, or a dataset, not a {type(data).__name__}.")
    others = [split for split in others if len(split)] or [scored]
    read_streams(model, others[0])  # refuses another model's data
    return [scored] if len(scored) and scored.labelled and model.include_top else [], others
