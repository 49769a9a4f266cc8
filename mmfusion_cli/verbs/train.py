"""Train a model, save it, and score it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfusion_cli.common import Result, given, option
from mmfusion_cli.data_options import add_training_data, load_training_data
from mmfusion_cli.tables import metrics_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="'auto' for the best blend, or a name from 'mmfusion list'")
    add_training_data(parser)
    parser.add_argument("--weights", metavar="NAME_OR_FOLDER", help="a preset to start from")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--patience", type=int)
    parser.add_argument("--seconds", type=float, help="the time budget of 'auto'; default: 120")
    parser.add_argument("--seed", type=int, default=0)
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
    settings = given(
        arguments, "epochs", "batch_size", "learning_rate", "patience", "seed", "devices", "weights", "seconds"
    )
    settings |= {"directory": directory, "verbose": 0 if arguments.quiet else None, **dict(arguments.set)}
    model = mmf.train(arguments.model, data, **settings)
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
