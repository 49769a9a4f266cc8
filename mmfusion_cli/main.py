"""Parses the command line. Keras loads only afterwards, so that --help is instant and --backend counts."""

import argparse
import contextlib
import json
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

DATA_HELP = "a folder of train.npz, valid.npz and test.npz, or 'watch'"
MODEL_HELP = "a .keras file, or the directory of a run"


def option(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is JSON, or else plain text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, but got {text!r}")
    with contextlib.suppress(ValueError):
        return key, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    return key, value


def make_parser() -> argparse.ArgumentParser:
    # SUPPRESS lets these options stand before the verb or after it.
    common = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    common.add_argument("--backend", choices=["jax", "tensorflow", "torch"], help="default: KERAS_BACKEND")
    common.add_argument("--json", action="store_true", help="print the result as JSON")
    parser = argparse.ArgumentParser(
        prog="mmfusion", description="Train and use multimodal fusion models.", parents=[common]
    )
    verbs = parser.add_subparsers(dest="verb", required=True)

    def verb(name: str, summary: str, model_help: str | None = None) -> argparse.ArgumentParser:
        sub = verbs.add_parser(name, help=summary, description=summary, parents=[common])
        if model_help:
            sub.add_argument("model", help=model_help)
            sub.add_argument("data", help=DATA_HELP)
            sub.add_argument("--batch-size", type=int)
        return sub

    verb("list", "List the models and the built-in datasets.")

    train = verb("train", "Train a model, save it, and score it.", "a name from 'mmfusion list'")
    train.add_argument(
        "--task", choices=["regression", "classification", "multilabel"], help="default: from the labels"
    )
    train.add_argument("--epochs", type=int)
    train.add_argument("--learning-rate", type=float)
    train.add_argument("--patience", type=int)
    train.add_argument("--seed", type=int, default=0)
    train.add_argument("--aligned", action="store_true", help="step i of every stream is the same moment")
    train.add_argument("--directory", type=Path, help="default: runs/MODEL-DATA; a run found there is resumed")
    train.add_argument(
        "--set", type=option, action="append", default=[], metavar="KEY=VALUE", help="a builder option, such as depth=3"
    )
    train.add_argument("--quiet", action="store_true", help="show no progress")

    evaluate = verb("evaluate", "Score a saved model on a split.", MODEL_HELP)
    predict = verb("predict", "Write a saved model's predictions for a split or an .npz file, as CSV.", MODEL_HELP)
    predict.add_argument("--output", type=Path, help="default: standard output")
    predict.add_argument("--overwrite", action="store_true", help="replace the output file if it exists")
    for sub in (evaluate, predict):
        sub.add_argument("--split", choices=["train", "valid", "test"], default="test")
        sub.add_argument("--keep-padding", action="store_true", help="treat padding as data, for imported models")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv, argparse.Namespace(backend=None, json=False))
    if arguments.backend:
        os.environ["KERAS_BACKEND"] = arguments.backend
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        # Progress goes to standard error, so that standard output holds only the result.
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"mmfusion: warning: {message}")
            from mmfusion_cli.verbs import VERBS

            result = VERBS[arguments.verb](arguments)
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        print(f"mmfusion: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("mmfusion: interrupted", file=sys.stderr)
        return 130
    try:
        print(json.dumps(result.data, indent=2) if arguments.json else result.text, flush=True)
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
