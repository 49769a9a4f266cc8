"""Score a model on every sample, by holding out each part of the data in turn."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfusion_cli.common import Result, given, named, option
from mmfusion_cli.data_options import add_training_data, load_training_data
from mmfusion_cli.fold_options import FOLD_OPTIONS, add_fold_options, run_name
from mmfusion_cli.tables import without_nan


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="'auto', a name from 'mmfusion list', or a function of --import")
    add_training_data(parser)
    add_fold_options(parser, "how many, by default 5")
    parser.add_argument("--epochs", type=int, help="default: the model's own")
    parser.add_argument("--seed", type=int, help="for the folds and the training; default: 0")
    parser.add_argument("--per-output", action="store_true", default=None, help="score each class or target too")
    parser.add_argument("--metrics", nargs="+", default=[], metavar="FUNCTION", help="further metrics, of --import")
    parser.add_argument("--directory", type=Path, help="default: runs/cross-validate-MODEL-DATA; it is resumed")
    parser.add_argument(
        "--set", type=option, action="append", default=[], metavar="KEY=VALUE", help="an option, such as depth=3"
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def run(arguments: Namespace) -> Result:
    import keras_mmfusion as mmf

    directory = arguments.directory or Path("runs", f"cross-validate-{arguments.model}-{run_name(arguments)}")
    settings = given(arguments, "epochs", "seed", "per_output", *FOLD_OPTIONS)
    settings |= {"directory": directory, "verbose": int(not arguments.quiet), **dict(arguments.set)}
    settings["metrics"] = [named(arguments, name) for name in arguments.metrics]
    found = mmf.cross_validate(named(arguments, arguments.model), load_training_data(arguments), **settings)
    result = {"mean": found.mean, "interval": found.interval, "pooled": found.pooled, "unit": found.unit}
    result |= {name: getattr(found, name).to_dict("records") for name in ("folds", "groups")}
    text = f"{found}\nEach fold's scores and every sample's prediction are in {directory}"
    return Result(without_nan({**result, "directory": str(directory)}), text)
