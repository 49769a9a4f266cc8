"""Compare models and single-stream baselines over several seeds."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfusion_cli.common import Result, given, option
from mmfusion_cli.data_options import add_training_data, load_training_data


def add_arguments(parser: ArgumentParser) -> None:
    add_training_data(parser)
    parser.add_argument("--models", nargs="+", metavar="MODEL", help="names from 'mmfusion list'; default: all")
    parser.add_argument("--seeds", type=int, help="how many; default: 3")
    parser.add_argument("--no-baselines", action="store_true", help="train no model on a single stream")
    parser.add_argument("--metric", help="a metric of 'mmfusion evaluate'; default: accuracy, f1_macro or mae")
    parser.add_argument("--epochs", type=int, help="default: each model's own")
    parser.add_argument("--devices", type=int, help="the number of devices that share each batch; default: 1")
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


def run(arguments: Namespace) -> Result:
    import keras_mmfusion as mmf

    models = arguments.models and [name for names in arguments.models for name in names.split(",")]
    directory = arguments.directory or Path("runs", f"compare-{Path(arguments.data).resolve().name}")
    settings = given(arguments, "seeds", "metric", "epochs", "devices")
    settings |= {"baselines": not arguments.no_baselines, "directory": directory, "verbose": int(not arguments.quiet)}
    found = mmf.compare(load_training_data(arguments), models, **settings | dict(arguments.set))
    plot = str(directory / "comparison.png")
    result = {"metric": found.metric, "rows": found.rows, "failures": found.failures, "verdict": found.verdict}
    return Result({**result, "plot": plot}, f"{found}\nThe plot is in {plot}")
