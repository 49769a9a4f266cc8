"""Search for a model's best settings on the validation split."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from mmfusion_cli.common import Result, given, option
from mmfusion_cli.data_options import add_training_data, load_training_data
from mmfusion_cli.fold_options import FOLD_OPTIONS, add_fold_options, run_name


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a name from 'mmfusion list', or several with commas between")
    add_training_data(parser)
    parser.add_argument("--max-trials", type=int, help="default: 20; raise it to extend a finished search")
    parser.add_argument("--method", choices=["random", "bayesian", "hyperband"], help="default: random")
    parser.add_argument("--objective", help="a metric of 'mmfusion evaluate'; default: accuracy, f1_macro or mae")
    parser.add_argument("--epochs", type=int, help="the most that a trial trains for")
    parser.add_argument("--seed", type=int, help="for the search and every trial; default: 0")
    add_fold_options(parser, "score each trial over folds of the training and validation splits")
    parser.add_argument("--directory", type=Path, help="default: runs/tune-MODEL-DATA; a search found there is resumed")
    repeated: dict[str, Any] = {"type": option, "action": "append", "default": []}
    parser.add_argument("--set", metavar="KEY=VALUE", help="fix an option, such as depth=3", **repeated)
    parser.add_argument("--space", metavar="KEY=LIST", help="values to try, such as 'width=[32,64]'", **repeated)
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def run(arguments: Namespace) -> Result:
    import keras_mmfusion as mmf

    names = arguments.model.split(",")
    label = "+".join(names) if len(names) < 4 else f"{len(names)}-models"
    directory = arguments.directory or Path("runs", f"tune-{label}-{run_name(arguments)}")
    settings = given(arguments, "max_trials", "method", "objective", "epochs", "seed", *FOLD_OPTIONS)
    settings |= {"space": dict(arguments.space), "directory": directory, "verbose": 0 if arguments.quiet else 1}
    search = mmf.tune(names, load_training_data(arguments), **settings | dict(arguments.set))
    if search.tuner.is_worker:
        return Result({"trials": search.trials}, f"This worker is done. The chief puts the results in {directory}")
    files = {"model": str(directory / "model.keras"), "plot": str(directory / "trials.png")}
    result = {**files, "objective": search.objective, "best": search.require_best(), "trials": search.trials}
    return Result(result, f"{search.table}\nThe best model is in {files['model']}, and the plot in {files['plot']}")
