"""The DATA argument, and the options that say how to read it."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keras_mmfusion.data import Dataset
    from keras_mmfusion.spec import Spec

DATA_HELP = "a folder of train.npz, valid.npz and test.npz, or 'watch'"


def add_training_data(parser: ArgumentParser) -> None:
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument(
        "--task", choices=["regression", "classification", "multilabel"], help="default: from the labels"
    )
    parser.add_argument("--aligned", action="store_true", help="step i of every stream is the same moment")


def load_training_data(arguments: Namespace) -> "Dataset":
    from keras_mmfusion.data import load

    return load(arguments.data, task=arguments.task, aligned=arguments.aligned)


def add_scoring_options(parser: ArgumentParser) -> None:
    """For a verb that gives `arguments.data` to a saved model."""
    parser.add_argument("--split", choices=["train", "valid", "test"], default="test")
    parser.add_argument("--keep-padding", action="store_true", help="treat padding as data, for imported models")


def load_scoring_data(arguments: Namespace, spec: "Spec") -> "Dataset":
    from keras_mmfusion.data import load

    return load(arguments.data, task=spec.task, aligned=spec.aligned, keep_padding=arguments.keep_padding)
