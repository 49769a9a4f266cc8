"""Run a model along continuous recordings, and write what it says at each time as CSV."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfusion_cli.common import MODEL_HELP, Result, given, load_model
from mmfusion_cli.data_options import add_reading_options, reading_options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("data", help="a log, or a folder of one recording or many")
    parser.add_argument("--smooth", type=float, metavar="SECONDS", help="average the model's outputs over this long")
    parser.add_argument("--episodes", action="store_true", help="merge successive windows with the same prediction")
    parser.add_argument("--output", type=Path, metavar="FILE", help="for the CSV; default: standard output")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the timeline, as .png, .svg or .pdf")
    parser.add_argument("--overwrite", action="store_true", help="replace those files if they exist")
    add_reading_options(parser)


def run(arguments: Namespace) -> Result:
    from keras_mmfusion import timeline
    from keras_mmfusion.inference.continuous.table import as_csv, plain

    options = given(arguments, "smooth", "episodes", "output", "plot", "overwrite") | reading_options(arguments)
    table = timeline(load_model(arguments.model), arguments.data, **options)
    if arguments.output:
        written = {"output": str(arguments.output), "rows": len(table)}
        return Result(written, f"Wrote {len(table)} rows to {arguments.output}")
    if arguments.json:
        return Result(plain(table).astype(object).where(table.notna(), None).to_dict("records"), "")
    return Result(None, as_csv(table).removesuffix("\n"))
