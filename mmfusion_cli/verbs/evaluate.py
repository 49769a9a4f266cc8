"""Score a saved model on a split."""

from argparse import ArgumentParser, Namespace

from mmfusion_cli.common import MODEL_HELP, Result, given, load_model
from mmfusion_cli.data_options import DATA_HELP, add_scoring_options, load_scoring_data
from mmfusion_cli.tables import metrics_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("data", help=DATA_HELP)
    add_scoring_options(parser)
    parser.add_argument(
        "--include-seen", action="store_true", help="score what the model trained on too, as --all does"
    )
    parser.add_argument(
        "--sentiment", type=float, nargs=2, metavar=("LOW", "HIGH"), help="add the sentiment accuracies for this scale"
    )
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--plot", metavar="FILE", help="draw a confusion matrix or a scatter plot: .png, .svg or .pdf")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")


def run(arguments: Namespace) -> Result:
    import keras_mmfusion as mmf

    model = load_model(arguments.model)
    split = load_scoring_data(arguments, model.spec)[arguments.split]
    options = given(arguments, "batch_size", "sentiment", "plot", "overwrite")
    scores = mmf.evaluate(model, split, include_seen=arguments.include_seen or arguments.every_sample, **options)
    return Result(scores, metrics_table({"all" if arguments.every_sample else arguments.split: scores}))
