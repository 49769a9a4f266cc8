"""Score a saved model as each stream is removed, made noisy, or loses a stretch of time."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfusion_cli.common import Result, given
from mmfusion_cli.scoring_options import add_metric_options, scoring_arguments
from mmfusion_cli.tables import aligned_text, number_text


def add_arguments(parser: ArgumentParser) -> None:
    add_metric_options(parser)
    add = parser.add_argument
    add("--noise", type=float, nargs="*", metavar="LEVEL", help="in standard deviations; default: 0.25 0.5 1 2")
    add("--gaps", type=float, nargs="*", metavar="SHARE", help="of each sample's steps; default: 0.1 0.25 0.5 0.75")
    add("--seed", type=int, help="of the noise and the gaps; default: 0")
    add("--plot", metavar="FILE", help="draw one metric: .png, .svg or .pdf")
    add("--metric", help="the metric to draw; default: accuracy, f1_macro or mae, by task")
    add("--output", type=Path, metavar="FILE", help="write the table as CSV")


def run(arguments: Namespace) -> Result:
    import keras_mmfusion as mmf
    from keras_mmfusion.files import check_free, write_text
    from keras_mmfusion.tables import frame_csv

    check_free([arguments.output] if arguments.output else [], arguments.overwrite)
    model, split, options = scoring_arguments(arguments)
    table = mmf.robustness(model, split, **options, **given(arguments, "noise", "gaps", "seed", "metric"))
    if arguments.output:
        write_text(arguments.output, frame_csv(table).removesuffix("\n"))
    rows = [{name: x for name, x in row.items() if x == x} for row in table.to_dict("records")]
    names = [name for name in table.columns[3:] if not name.startswith("baseline_")]
    lines = [
        [row["change"], row["stream"], f"{row['level']:g}", *(number_text(row[x]) if x in row else "" for x in names)]
        for row in rows
    ]
    return Result(rows, aligned_text([[*table.columns[:3], *(f" {name}" for name in names)], *lines]))
