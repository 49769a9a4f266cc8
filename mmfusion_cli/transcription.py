"""The options of the commands that can transcribe speech."""

from argparse import ArgumentParser, Namespace
from typing import Any

from mmfusion_cli.common import given


def add_transcription_options(parser: ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--transcriber",
        metavar="WHISPER",
        help="the model that transcribes a clip with no transcript; default: openai/whisper-base",
    )
    choice.add_argument("--no-transcribe", action="store_true", help="leave such a clip's text missing")
    parser.add_argument("--language", metavar="CODE", help="what is spoken, such as en; default: detect it")


def transcription(arguments: Namespace) -> dict[str, Any]:
    """The library's `transcribe` argument, if any of those options was given."""
    from keras_mmfusion.features import Transcriber

    options = given(arguments, "language") | ({"model": arguments.transcriber} if arguments.transcriber else {})
    if arguments.no_transcribe and options:
        raise ValueError("--language has no effect with --no-transcribe.")
    if arguments.no_transcribe:
        return {"transcribe": False}
    return {"transcribe": Transcriber(**options)} if options else {}
