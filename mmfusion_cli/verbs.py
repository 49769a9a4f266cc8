"""The verbs, each a thin skin on the library."""

import json
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import keras_mmfusion as mmf  # chooses the backend, so it comes before Keras

# isort: split
import keras

from keras_mmfusion.data.loading import list_datasets, load_inputs
from keras_mmfusion.files import atomic_write
from keras_mmfusion.workflows.predict import require_zoo_model
from mmfusion_cli.tables import csv_text, metrics_table


class Result(NamedTuple):
    data: Any
    text: str


def list_(arguments: Namespace) -> Result:
    names = {"models": mmf.zoo.list_models(), "datasets": list_datasets()}
    return Result(names, "\n".join(f"{kind}: {', '.join(items)}" for kind, items in names.items()))


def train(arguments: Namespace) -> Result:
    data = mmf.data.load(arguments.data, task=arguments.task, aligned=arguments.aligned)
    directory = arguments.directory or Path("runs", f"{arguments.model}-{Path(arguments.data).resolve().name}")
    settings = {key: getattr(arguments, key) for key in ("epochs", "batch_size", "learning_rate", "patience", "seed")}
    settings |= {"directory": directory, "verbose": 0 if arguments.quiet else None, **dict(arguments.set)}
    model = mmf.train(arguments.model, data, **settings)
    scores = {name: mmf.evaluate(model, data[name]) for name in ("valid", "test") if len(data[name])}
    saved = str(directory / "model.keras")
    return Result({"model": saved, **scores}, f"{metrics_table(scores)}\nThe model is in {saved}")


def evaluate(arguments: Namespace) -> Result:
    model = _load_model(arguments.model)
    spec = model.spec
    data = mmf.data.load(arguments.data, task=spec.task, aligned=spec.aligned, keep_padding=arguments.keep_padding)
    scores = mmf.evaluate(model, data[arguments.split], **_batching(arguments))
    return Result(scores, metrics_table({arguments.split: scores}))


def predict(arguments: Namespace) -> Result:
    if arguments.output and arguments.output.exists() and not arguments.overwrite:
        raise FileExistsError(f"'{arguments.output}' exists. Pass --overwrite to replace it.")
    model = _load_model(arguments.model)
    inputs, ids = load_inputs(arguments.data, arguments.split, arguments.keep_padding)
    outputs = mmf.predict(model, inputs, **_batching(arguments))
    names = list((model.include_top and model.spec.class_names) or (f"output_{i}" for i in range(outputs.shape[1])))
    columns = {"id": ids.tolist()}
    if model.include_top and model.spec.task == "classification":
        best = outputs.argmax(axis=1).tolist()
        columns["prediction"] = [names[index] for index in best] if model.spec.class_names else best
    data = {**columns, "names": names, "outputs": outputs.tolist()}
    rows = [[*first, *row] for *first, row in zip(*columns.values(), data["outputs"], strict=True)]
    text = csv_text([[*columns, *names], *rows])
    if not arguments.output:
        return Result(data, text.rstrip("\n"))
    with atomic_write(arguments.output) as scratch:
        scratch.write_text(json.dumps(data) if arguments.json else text, encoding="utf-8")
    return Result({"output": str(arguments.output)}, f"Wrote {len(ids)} predictions to {arguments.output}")


def _load_model(name: str) -> mmf.zoo.FusionModel:
    path = Path(name, "model.keras") if Path(name).is_dir() else Path(name)
    if not path.exists():
        raise FileNotFoundError(f"There is no model at '{path}'. 'mmfusion train' makes one.")
    if not zipfile.is_zipfile(path):
        raise ValueError(f"'{path}' is not a whole .keras file.")
    return require_zoo_model(keras.saving.load_model(path, compile=False))


def _batching(arguments: Namespace) -> dict[str, Any]:
    return {} if arguments.batch_size is None else {"batch_size": arguments.batch_size}


VERBS = {"list": list_, "train": train, "evaluate": evaluate, "predict": predict}
