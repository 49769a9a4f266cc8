"""The options that `evaluate` and `robustness` share."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from mmfusion_cli.common import MODEL_HELP, given, load_model, named
from mmfusion_cli.data_options import DATA_HELP, add_scoring_options, load_scoring_data

if TYPE_CHECKING:
    from keras_mmfusion.data import Split
    from keras_mmfusion.zoo import FusionModel


def add_metric_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("data", help=DATA_HELP)
    add_scoring_options(parser)
    add = parser.add_argument
    add("--include-seen", action="store_true", help="score what the model trained on too, as --all does")
    add("--per-output", action="store_true", help="add the scores of each class, label or target")
    add("--own-metric", action="append", metavar="FUNCTION", help="add a metric that a module of --import defines")
    add("--sentiment", type=float, nargs=2, metavar=("LOW", "HIGH"), help="add the sentiment accuracies for this scale")
    add("--sentiment-target", metavar="NAME", help="which of several targets is the sentiment score")
    add("--batch-size", type=int, help="the most samples that run at once")
    add("--overwrite", action="store_true", help="replace files that exist")


def scoring_arguments(arguments: Namespace) -> tuple["FusionModel", "Split", dict[str, Any]]:
    """The model, the split, and the options for the library."""
    options = given(arguments, "batch_size", "per_output", "sentiment", "sentiment_target", "plot", "overwrite")
    options["include_seen"] = arguments.include_seen or arguments.every_sample
    options["metrics"] = {name: named(arguments, name) for name in arguments.own_metric or ()}
    if unknown := [name for name, function in options["metrics"].items() if not callable(function)]:
        raise ValueError(f"There is no function {unknown[0]!r}. Name the module that defines it with --import.")
    model = load_model(arguments.model)
    return model, load_scoring_data(arguments, model.spec)[arguments.split], options
