"""Compare models, variants of them and single-stream baselines, over seeds or folds."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from mmfusion_cli.common import Result, given, named, option
from mmfusion_cli.data_options import add_training_data, load_training_data
from mmfusion_cli.fold_options import FOLD_OPTIONS, add_fold_options, run_name
from mmfusion_cli.tables import without_nan


def add_arguments(parser: ArgumentParser) -> None:
    add_training_data(parser)
    parser.add_argument("--models", nargs="+", metavar="MODEL", help="names from 'mmfusion list'; default: all")
    parser.add_argument(
        "--variant",
        nargs="+",
        action="append",
        default=[],
        metavar=("LABEL MODEL", "KEY=VALUE"),
        help="a named row, such as --variant 'no memory' mfn memory=false; may be repeated",
    )
    parser.add_argument("--seeds", type=int, help="how many; default: 3, or with folds 1")
    add_fold_options(parser, "score over folds of all the data, in place of the test split")
    parser.add_argument("--no-baselines", action="store_true", help="train no model on a single stream")
    parser.add_argument("--baseline", metavar="LABEL", help="the row that the others are tested against")
    parser.add_argument(
        "--metric", help="ranks the rows; default: the first of --metrics, or accuracy, f1_macro or mae"
    )
    parser.add_argument("--metrics", nargs="+", metavar="METRIC", help="the columns: of 'evaluate', or of --import")
    parser.add_argument("--epochs", type=int, help="default: each model's own")
    parser.add_argument("--directory", type=Path, help="default: runs/compare-DATA; runs found there are resumed")
    parser.add_argument(
        "--set",
        type=option,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an option for the models that have it, such as depth=3, or for one, such as mult/depth=3",
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def _words(given: list[str] | None) -> list[str]:
    return [word for words in given or () for word in words.split(",")]


def _models(arguments: Namespace) -> Any:
    models = {name: named(arguments, name) for name in _words(arguments.models)}
    if not arguments.variant:
        return list(models.values()) or None
    for label, *rest in arguments.variant:
        if label in models or not rest or not all("=" in pair for pair in rest[1:]):
            raise ValueError(f"--variant takes a new LABEL, a MODEL and any KEY=VALUE, but got {[label, *rest]}.")
        models[label] = named(arguments, rest[0]), dict(map(option, rest[1:]))
    return models


def run(arguments: Namespace) -> Result:
    import keras_mmfusion as mmf

    models = _models(arguments)
    directory = arguments.directory or Path("runs", f"compare-{run_name(arguments)}")
    settings = given(arguments, "seeds", "metric", "baseline", "epochs", *FOLD_OPTIONS)
    settings |= {"baselines": False if arguments.no_baselines else None}
    settings["metrics"] = [named(arguments, name) for name in _words(arguments.metrics)]
    settings |= {"directory": directory, "verbose": int(not arguments.quiet), **dict(arguments.set)}
    found = mmf.compare(load_training_data(arguments), models, **settings)
    result = {"metric": found.metric, "rows": found.rows, "failures": found.failures, "verdict": found.verdict}
    result |= {"tests": found.tests.to_dict("records"), "plot": str(directory / "comparison.png")}
    return Result(
        without_nan(result), f"{found}\nThe plots, and the table as CSV, Markdown and LaTeX, are in {directory}"
    )
