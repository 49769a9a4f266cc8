"""Write a saved model's predictions as CSV. The data needs no labels."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfusion_cli.common import MODEL_HELP, Result, given, load_model
from mmfusion_cli.data_options import DATA_HELP, add_scoring_options, load_scoring_data
from mmfusion_cli.tables import csv_text


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("data", help=DATA_HELP)
    add_scoring_options(parser)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--output", type=Path, help="default: standard output")
    parser.add_argument("--overwrite", action="store_true", help="replace the output file if it exists")


def run(arguments: Namespace) -> Result:
    import keras_mmfusion as mmf
    from keras_mmfusion.data.dataset import real_anywhere
    from keras_mmfusion.files import atomic_write

    if arguments.output and arguments.output.exists() and not arguments.overwrite:
        raise FileExistsError(f"'{arguments.output}' exists. Pass --overwrite to replace it.")
    model = load_model(arguments.model)
    split = load_scoring_data(arguments, model.spec, labelled=False)[arguments.split]
    outputs = mmf.predict(model, split, **given(arguments, "batch_size"))
    names = list((model.include_top and model.spec.class_names) or (f"output_{i}" for i in range(outputs.shape[-1])))
    ids = split.ids.astype(str)
    columns = {"id": ids.tolist()}
    if model.spec.per_step:
        real = real_anywhere(split.streams, outputs.shape[1])
        samples, steps = real.nonzero()
        columns, outputs = {"id": ids[samples].tolist(), "step": steps.tolist()}, outputs[real]
    elif model.include_top and model.spec.task == "classification":
        best = outputs.argmax(axis=1).tolist()
        columns["prediction"] = [names[index] for index in best] if model.spec.class_names else best
    data = {**columns, "names": names, "outputs": outputs.tolist()}
    rows = [[*first, *row] for *first, row in zip(*columns.values(), data["outputs"], strict=True)]
    text = csv_text([[*columns, *names], *rows])
    if not arguments.output:
        return Result(data, text.rstrip("\n"))
    with atomic_write(arguments.output) as scratch:
        scratch.write_text(json.dumps(data) if arguments.json else text, encoding="utf-8")
    return Result({"output": str(arguments.output)}, f"Wrote {len(rows)} predictions to {arguments.output}")
