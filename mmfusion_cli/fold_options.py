"""The options of the verbs that train many models."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

FOLD_OPTIONS = ("folds", "workers", "devices")


def folds(text: str) -> int | str:
    return text if text == "group" else int(text)


def add_fold_options(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument("--folds", type=folds, metavar="N|group", help=f"{purpose}; 'group' leaves one group out")
    parser.add_argument("--workers", type=int, help="how many runs train at once, on their own cores or GPU")
    parser.add_argument("--devices", type=int, help="the number of devices that share each batch; default: 1")


def run_name(arguments: Namespace) -> str:
    """The data and any folds, for the name of a directory."""
    return Path(arguments.data).resolve().name + (f"-folds-{arguments.folds}" if arguments.folds else "")
