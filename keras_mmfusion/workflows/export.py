"""Verified export to TF Serving, TFLite and ONNX, from any backend."""

import os
import tempfile
from functools import partial
from pathlib import Path

from keras_mmfusion import checks, extras
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.exporting import formats
from keras_mmfusion.exporting.conversion import Job, convert_on_tensorflow, size_of
from keras_mmfusion.exporting.probes import TOLERANCES, make_probes
from keras_mmfusion.exporting.report import ExportReport, metrics_change
from keras_mmfusion.exporting.streaming import check_streamable
from keras_mmfusion.inference.outputs import require_zoo_model
from keras_mmfusion.workflows.evaluate import evaluate
from keras_mmfusion.zoo.copying import copy_of
from keras_mmfusion.zoo.fusion_model import FusionModel


def export(
    model: FusionModel,
    path: str | os.PathLike[str],
    *,
    quantize: str | None = None,
    streaming: bool = False,
    data: Split | None = None,
    overwrite: bool = False,
) -> ExportReport:
    """Converts a model, runs the result in its runtime, and puts it in place only if it agrees with Keras.

    Args:
        model: A zoo model, on any backend. Mixed precision is exported as float32.
        path: A .tflite or .onnx file; or a folder, which gets the next numbered version for TF Serving.
        quantize: "float16" or "int8" stores a TFLite file's kernels in that type.
        streaming: Export one step of a recurrent model, with an explicit state.
        data: A split, such as `data.test`, on which to score both the model and the artifact.
        overwrite: Whether to replace an existing file. A version for TF Serving is never replaced.
    """
    if require_zoo_model(model).front:
        raise ValueError(
            f"A model with encoders ({list(model.backbones)}) cannot be exported. Serve its .keras file; or compute "
            "features with `model.backbones`, and export a model that is trained on those."
        )
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ValueError(f"`path` must name a file or a folder, but is {path!r}.")
    path = Path(path).expanduser()
    target = formats.format_for(path)
    if quantize is not None:
        checks.one_of("quantize", quantize, ("float16", "int8"))
        if target is not formats.TFLITE:
            raise ValueError(f"`quantize` is for .tflite files, but '{path}' asks for {target.name}.")
    if checks.flag("streaming", streaming):
        check_streamable(model)
    formats.check_destination(path, checks.flag("overwrite", overwrite))
    extras.require(f"Export to {target.name}", "export", *target.packages)

    score = None if data is None else partial(evaluate, split=data)
    before = score(model) if score else None
    probes = make_probes(model if model.compute_dtype == "float32" else copy_of(model, dtype="float32"), streaming)
    with tempfile.TemporaryDirectory() as folder:
        job = Job(target, Path(folder, "artifact"), quantize, streaming, probes, score)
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
    )
