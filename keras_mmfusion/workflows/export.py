"""Verified export to TF Serving, TFLite and ONNX, from any backend."""

import os
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.exporting import formats
from keras_mmfusion.exporting.conversion import Job, convert, copy_of, portable_copy, size_of
from keras_mmfusion.exporting.probes import TOLERANCES, make_probes
from keras_mmfusion.exporting.streaming import check_streamable
from keras_mmfusion.inference.outputs import require_zoo_model
from keras_mmfusion.workflows.evaluate import evaluate
from keras_mmfusion.zoo.fusion_model import FusionModel


@dataclass(frozen=True)
class ExportReport:
    """What `export` wrote, and what its check found.

    Attributes:
        path: The file, or the new version's folder.
        format: "TF Serving", "TFLite" or "ONNX".
        size_bytes, float32_bytes: The artifact's size, and its size before any quantisation.
        difference, tolerance: The largest difference from Keras in the check, and the most that was allowed.
        description: The inputs, outputs, streams and class names, as the artifact carries them.
        metrics: Given data, the metrics of "keras" and of the "exported" model, and their "change".
    """

    path: Path
    format: str
    size_bytes: int
    float32_bytes: int
    difference: float
    tolerance: float
    description: dict[str, Any]
    metrics: dict[str, dict[str, float]] | None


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
    target.require_packages()
    in_process = keras.backend.backend() == "tensorflow"
    if not in_process and (type(model).__module__ == "__main__" or "<locals>" in type(model).__qualname__):
        raise ValueError(
            f"The conversion runs in another process, which cannot import {type(model).__name__}. "
            "Define the class in a module, or export on the TensorFlow backend."
        )

    score = None if data is None else partial(evaluate, split=data)
    before = score(model) if score else None
    probes = make_probes(model if model.compute_dtype == "float32" else copy_of(model), streaming)
    with tempfile.TemporaryDirectory() as folder:
        job = Job(target, Path(folder, "artifact"), quantize, streaming, probes, score)
        if in_process:
            outcome = convert(portable_copy(model), job)
        else:
            from keras_mmfusion.exporting.child import convert_in_child  # not earlier: the child runs it as its main

            outcome = convert_in_child(portable_copy(model), job, Path(folder))
        written = formats.put_in_place(job.artifact, path, overwrite)
    return ExportReport(
        written,
        target.name,
        size_of(written),
        outcome.float32_bytes,
        outcome.difference,
        TOLERANCES[quantize],
        outcome.description,
        _compared(before, outcome.metrics) if before and outcome.metrics else None,
    )


def _compared(before: dict[str, float], after: dict[str, float]) -> dict[str, dict[str, float]]:
    names = [name for name in before if not name.startswith("baseline")]
    return {
        "keras": {name: before[name] for name in names},
        "exported": {name: after[name] for name in names},
        "change": {name: after[name] - before[name] for name in names},
    }
