"""Score a saved model on a split."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from mmfusion_cli.common import Result
from mmfusion_cli.scoring_options import add_metric_options, scoring_arguments
from mmfusion_cli.tables import aligned_text, metrics_table, number_text


def add_arguments(parser: ArgumentParser) -> None:
    add_metric_options(parser)
    parser.add_argument("--plot", metavar="FILE", help="draw a confusion matrix or a scatter plot: .png, .svg or .pdf")


def run(arguments: Namespace) -> Result:
    import keras_mmfusion as mmf

    model, split, options = scoring_arguments(arguments)
    scores = mmf.evaluate(model, split, **options)
    overall = {name: value for name, value in scores.items() if "/" not in name or not arguments.per_output}
    text = metrics_table({"all" if arguments.every_sample else arguments.split: overall})
    return Result(scores, f"{text}\n\n{_row_for_each_output(scores)}" if arguments.per_output else text)


def _row_for_each_output(scores: Mapping[str, float]) -> str:
    cells = {tuple(key.split("/", 1)): number_text(value) for key, value in scores.items() if "/" in key}
    names, outputs = (dict.fromkeys(part) for part in zip(*cells, strict=True))
    rows = [[output, *(cells.get((name, output), "") for name in names)] for output in outputs]
    return aligned_text([["", *(f" {name}" for name in names)], *rows])
