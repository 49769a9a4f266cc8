"""Turn a table of clips, transcripts and labels into a dataset, whose models can then read new clips."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from mmfusion_cli.common import Result, given, load_model, option
from mmfusion_cli.data_options import add_table_options, reading_options, saved_result
from mmfusion_cli.transcription import add_transcription_options, transcription


def _stream(text: str) -> tuple[str, dict[str, Any]]:
    first, *options = text.split(",")
    name, equals, kind = first.partition("=")
    if not equals:
        raise ArgumentTypeError(f"expected NAME=KIND, such as audio=log_mel, but got {text!r}")
    return name, {"kind": kind, **dict(map(option, options))}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("table", help="a .csv with the columns file or transcript, and label")
    parser.add_argument("output", nargs="?", help="the folder to write; default: ./<the table's name>-features")
    streams = parser.add_mutually_exclusive_group()
    streams.add_argument(
        "--stream",
        type=_stream,
        action="append",
        metavar="NAME=KIND[,KEY=VALUE...]",
        help="KIND is text, tokens, log_mel, speech, landmarks or frames; "
        "default: those of text=text, audio=speech and vision=frames that the data has",
    )
    streams.add_argument("--like", metavar="MODEL", help="use this model's extractors and classes")
    add_transcription_options(parser)
    parser.add_argument("--align", choices=["words"], help="average sound and video over the time of each word")
    cache = parser.add_mutually_exclusive_group()
    cache.add_argument("--cache", metavar="FOLDER", default=True, help="default: ~/.cache/keras_mmfusion/features")
    cache.add_argument("--no-cache", action="store_false", dest="cache")
    parser.add_argument("--overwrite", action="store_true", help="replace a dataset that was saved there")
    add_table_options(parser)


def run(arguments: Namespace) -> Result:
    from keras_mmfusion.workflows.extract import extract

    streams = arguments.stream and dict(arguments.stream)
    if streams and len(streams) < len(arguments.stream):
        raise ValueError(f"Two streams have one name: {[name for name, _ in arguments.stream]}.")
    options = reading_options(arguments) | transcription(arguments) | given(arguments, "align")
    if arguments.like:
        options["like"] = load_model(arguments.like).spec
    output = arguments.output or f"{Path(arguments.table).stem}-features"
    data = extract(
        arguments.table, streams, output=output, overwrite=arguments.overwrite, cache=arguments.cache, **options
    )
    return saved_result(data, output)
