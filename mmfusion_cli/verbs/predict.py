"""Predict from clips or sentences, or write the predictions for a dataset as CSV. It needs no labels."""

import json
import mimetypes
from argparse import ArgumentParser, Namespace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmfusion_cli.common import MODEL_HELP, Result, given, load_model
from mmfusion_cli.data_options import DATA_HELP, add_scoring_options, load_scoring_data, reading_options
from mmfusion_cli.tables import aligned_text, csv_text
from mmfusion_cli.transcription import add_transcription_options, transcription

if TYPE_CHECKING:
    from keras_mmfusion.zoo import FusionModel


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    inputs = parser.add_argument("inputs", nargs="+", help=f"sound or video files; a table of them; {DATA_HELP}")
    inputs.required = False  # with nargs="*", an option could not stand between the model and these
    parser.add_argument("--text", action="append", metavar="SENTENCE", help="alone, or once for each file")
    add_transcription_options(parser)
    add_scoring_options(parser)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--output", type=Path, help="default: standard output")
    parser.add_argument("--overwrite", action="store_true", help="replace the output file if it exists")


def run(arguments: Namespace) -> Result:
    from keras_mmfusion.files import atomic_write, check_free
    from keras_mmfusion.inference.outputs import output_names
    from keras_mmfusion.tasks import task_of

    if not arguments.inputs and not arguments.text:
        raise ValueError("Give a dataset, sound or video files, or --text.")
    check_free([arguments.output] if arguments.output else [], arguments.overwrite)
    model = load_model(arguments.model)
    raw = bool(arguments.text) or len(arguments.inputs) > 1 or is_clip(Path(arguments.inputs[0]), model)
    columns, outputs = (_from_raw if raw else _from_dataset)(model, arguments)
    names = output_names(model)
    if model.include_top and task_of(model.spec).exclusive:
        best = outputs.argmax(axis=1).tolist()
        columns["prediction"] = [names[index] for index in best] if model.spec.class_names else best
    data = {**columns, "names": names, "outputs": outputs.tolist()}
    rows = [[*first, *row] for *first, row in zip(*columns.values(), data["outputs"], strict=True)]
    if raw and not arguments.output:
        shown = [[f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row] for row in rows]
        return Result(data, aligned_text([[*columns, *names], *shown]))
    text = csv_text([[*columns, *names], *rows])
    if not arguments.output:
        return Result(data, text.rstrip("\n"))
    with atomic_write(arguments.output) as scratch:
        scratch.write_text(json.dumps(data) if arguments.json else text, encoding="utf-8")
    return Result({"output": str(arguments.output)}, f"Wrote {len(rows)} predictions to {arguments.output}")


def is_clip(path: Path, model: "FusionModel") -> bool:
    from keras_mmfusion.data.readers.registry import is_data

    if is_data(path):
        return False
    return bool(model.spec.extractors) or str(mimetypes.guess_type(path.name)[0]).startswith(("audio/", "video/"))


def _from_raw(model: "FusionModel", arguments: Namespace) -> tuple[dict[str, list[Any]], Any]:
    from keras_mmfusion import predict
    from keras_mmfusion.features import transcripts

    if idle := list(reading_options(arguments)):
        raise ValueError(f"The options {idle} are for a dataset, not for clips or sentences.")
    text = transcripts(model.spec, arguments.inputs, arguments.text, **transcription(arguments))
    outputs = predict(model, arguments.inputs, text=text, transcribe=False, **given(arguments, "batch_size"))
    heard = any(sentence and not stated for sentence, stated in zip_longest(text, arguments.text or ()))
    shown = {"transcript": [sentence or "" for sentence in text]} if heard else {}
    return {"id": arguments.inputs or arguments.text, **shown}, outputs


def _from_dataset(model: "FusionModel", arguments: Namespace) -> tuple[dict[str, list[Any]], Any]:
    from keras_mmfusion import predict
    from keras_mmfusion.data.split import real_anywhere

    if transcription(arguments):
        raise ValueError("Here the options for transcripts go with clips. For a table, use `mmfusion extract --like`.")
    arguments.data = arguments.inputs[0]
    split = load_scoring_data(arguments, model.spec, labelled=False)[arguments.split]
    outputs, ids = predict(model, split, **given(arguments, "batch_size")), split.ids.astype(str)
    if not model.spec.per_step:
        return {"id": ids.tolist()}, outputs
    real = real_anywhere(split.streams, outputs.shape[1])
    samples, steps = real.nonzero()
    return {"id": ids[samples].tolist(), "step": steps.tolist()}, outputs[real]
