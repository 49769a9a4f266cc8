"""Parses the command line. Keras loads only afterwards, so that --help is instant and --backend counts."""

import argparse
import contextlib
import json
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from mmfusion_cli import verbs
from mmfusion_cli.compile_cache import use_compile_cache
from mmfusion_cli.user_code import import_modules


def make_parser() -> argparse.ArgumentParser:
    # SUPPRESS lets these options stand before the verb or after it.
    common = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    common.add_argument("--backend", choices=["jax", "tensorflow", "torch"], help="default: KERAS_BACKEND")
    common.add_argument("--json", action="store_true", help="print the result as JSON")
    common.add_argument(
        "--import",
        dest="imports",
        action="append",
        metavar="FILE_OR_MODULE",
        help="run your own Python module first, for its models, layers, losses and extractors",
    )
    parser = argparse.ArgumentParser(
        prog="mmfusion", description="Train and use multimodal fusion models.", parents=[common]
    )
    choices = parser.add_subparsers(dest="verb", required=True)
    for found in pkgutil.iter_modules(verbs.__path__):
        verb = import_module(f"{verbs.__name__}.{found.name}")
        name = found.name.replace("_", "-")
        sub = choices.add_parser(
            name,
            aliases=[found.name] if name != found.name else [],
            help=verb.__doc__,
            description=verb.__doc__,
            parents=[common],
        )
        sub.set_defaults(run=verb.run)
        verb.add_arguments(sub)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv, argparse.Namespace(backend=None, json=False, imports=[]))
    if arguments.backend:
        os.environ["KERAS_BACKEND"] = arguments.backend
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    use_compile_cache()
    try:
        # Progress goes to standard error, so that standard output holds only the result.
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"mmfusion: warning: {message}")
            arguments.modules = import_modules(arguments.imports)
            result = arguments.run(arguments)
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
