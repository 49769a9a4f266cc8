"""Train a model, save it, and score it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from mmfusion_cli.common import Result, given, named, option
from mmfusion_cli.data_options import add_training_data, load_training_data
from mmfusion_cli.tables import metrics_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", help="'auto' for the best blend; a name from 'mmfusion list'; or a function in a module of --import"
    )
    add_training_data(parser)
    parser.add_argument("--weights", metavar="SOURCE", help="a preset, a run's folder or a .keras file to start from")
    parser.add_argument("--batch-size", type=int, help="default: the model's own")
    parser.add_argument("--epochs", type=int, help="default: enough for about 500 updates")
    parser.add_argument("--learning-rate", type=float, help="default: the model's own")
    parser.add_argument("--patience", type=int, help="stop after this many epochs without a better one")
    parser.add_argument("--weight-decay", type=float, help="as in AdamW; default: none")
    parser.add_argument("--loss", metavar="NAME", help="a Keras loss, such as huber, or a function of --import")
    parser.add_argument(
        "--class-weight", nargs="+", metavar="CLASS=WEIGHT", help="by name or index; or the word 'balanced'"
    )
    parser.add_argument(
        "--sample-weight", nargs="+", type=option, metavar="KEY=WEIGHT", help="by group, or else by sample id"
    )
    parser.add_argument("--objective", metavar="METRIC", help="the validation metric that picks the epoch")
    parser.add_argument("--no-calibrate", action="store_true", help="leave a classifier's confidence as trained")
    parser.add_argument("--csv-log", action="store_true", help="log each epoch to log.csv in the run's folder")
    parser.add_argument("--tensorboard", action="store_true", help="log to tensorboard/ in the run's folder")
    parser.add_argument("--seconds", type=float, help="the time budget of 'auto'; default: 120")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--devices", type=int, help="the number of devices that share each batch; default: 1")
    parser.add_argument("--directory", type=Path, help="default: runs/MODEL-DATA; a run found there is resumed")
    parser.add_argument(
        "--set", type=option, action="append", default=[], metavar="KEY=VALUE", help="a builder option, such as depth=3"
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def run(arguments: Namespace) -> Result:
    import keras_mmfusion as mmf
    from keras_mmfusion.figures.canvas import can_draw
    from keras_mmfusion.zoo.blend import Blend

    data = load_training_data(arguments)
    directory = arguments.directory or Path("runs", f"{arguments.model}-{Path(arguments.data).resolve().name}")
    settings = given(arguments, "epochs", "batch_size", "learning_rate", "patience", "seed", "devices", "weights")
    settings |= given(arguments, "seconds", "weight_decay", "objective") | _criteria(arguments)
    settings |= {"directory": directory, "verbose": 0 if arguments.quiet else None, **dict(arguments.set)}
    model = mmf.train(named(arguments, arguments.model), data, callbacks=_loggers(arguments, directory), **settings)
    # A run is tied to its validation data, and not to its test data, so only this picture cannot go stale.
    picture = directory / "valid.png"
    plot = picture if can_draw() and not picture.exists() else None
    scores = {"valid": mmf.evaluate(model, data.valid, plot=plot)} if len(data.valid) else {}
    if len(data.test):
        scores["test"] = mmf.evaluate(model, data.test)
    saved = str(directory / "model.keras")
    text = f"{metrics_table(scores)}\nThe model is in {saved}"
    if isinstance(model, Blend):
        return Result({"model": saved, "made_of": model.made_of, **scores}, f"{text}, a blend of {model.describe()}")
    return Result({"model": saved, **scores}, text)


def _criteria(arguments: Namespace) -> dict[str, Any]:
    by_class = arguments.class_weight
    if by_class and all("=" in item for item in by_class):
        by_class = dict(map(option, by_class))
    return {
        "loss": arguments.loss and named(arguments, arguments.loss),
        "class_weight": " ".join(by_class) if isinstance(by_class, list) else by_class,
        "sample_weight": arguments.sample_weight and dict(arguments.sample_weight),
        "calibrate": not arguments.no_calibrate,
    }


def _loggers(arguments: Namespace, directory: Path) -> list[Any]:
    from keras import callbacks

    loggers = [callbacks.CSVLogger(directory / "log.csv", append=True)] if arguments.csv_log else []
    return loggers + ([callbacks.TensorBoard(directory / "tensorboard")] if arguments.tensorboard else [])
