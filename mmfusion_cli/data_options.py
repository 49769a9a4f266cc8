"""The DATA argument, and the options that say how to read it."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mmfusion_cli.common import Result

if TYPE_CHECKING:
    from keras_mmfusion.data import Dataset
    from keras_mmfusion.spec import Spec

DATA_HELP = "a benchmark file, a folder with a label table and stream files, a log, a converted folder, or 'watch'"
_ROLE_HELP = "feature, time, start, end, label, group, recording, id, split or unused; repeatable"
_TASKS = ["regression", "classification", "multilabel", "sequence_regression"]


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _stream_columns(text: str) -> tuple[str, list[str]]:
    stream, equals, names = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"expected STREAM=COLUMN,COLUMN, but got {text!r}")
    return stream, _names(names)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise ArgumentTypeError(f"expected COLUMN=ROLE, but got {text!r}")
    return name, value


def _by_stream(kind: type) -> Callable[[str], Any]:
    """One value, or STREAM=VALUE,STREAM=VALUE."""

    def value(text: str) -> Any:
        return {name: kind(own) for name, own in map(_pair, _names(text))} if "=" in text else kind(text)

    return value


def _add_label_options(parser: ArgumentParser) -> Any:
    """Each is stored as `data_` and the name of the option of `mmf.data.load`."""
    group = parser.add_argument_group("reading the data")

    def add(flag: str, name: str = "", **details: Any) -> None:
        group.add_argument(flag, dest=f"data_{name or flag[2:].replace('-', '_')}", default=None, **details)

    add("--label", type=_names, metavar="COLUMN,...", help="the label columns")
    add("--group", metavar="COLUMN", help="the column that names each sample's person or other group")
    add("--role", "roles", type=_pair, action="append", metavar="COLUMN=ROLE", help=_ROLE_HELP)
    add("--time-unit", type=_by_stream(str), metavar="UNIT", help="ns, us, ms, s, min, h or days; or STREAM=UNIT,...")
    add("--split-table", "split", metavar="FILE", help="a table of ids or groups, with a column 'split'")
    add("--split-seed", "seed", type=int, metavar="N", help="for data that names no splits; default: 0")
    return add


def add_reading_options(parser: ArgumentParser) -> Any:
    add = _add_label_options(parser)
    add("--format", metavar="NAME", help="such as edf or empatica_e4; default: from the content")
    add("--streams", type=_names, metavar="NAME,...", help="read only these")
    add("--columns", type=_stream_columns, action="append", metavar="STREAM=COLUMN,...", help="* matches any text")
    add("--time-zone", metavar="ZONE", help="of dates that name none, such as Europe/Oslo")
    add("--day-first", action="store_true", help="01/02/2024 is in February")
    add("--month-first", "day_first", action="store_false", help="01/02/2024 is in January")
    add("--rate", type=_by_stream(float), metavar="HZ", help="of streams that have no times; or STREAM=HZ,...")
    add("--align-to", metavar="STREAM", help="average the other timed streams onto this one's steps")
    add("--window", type=float, metavar="SECONDS", help="cut timed streams into windows")
    add("--hop", type=float, metavar="SECONDS", help="between windows; default: the window")
    add("--word-vectors", metavar="FILE", help="in GloVe's text format, for files that have only words")
    add("--keep-zeros", action="store_true", help="a stream of only zeros is a reading, in a benchmark's file too")
    add("--zeros-missing", "keep_zeros", action="store_false", help="a stream of only zeros is a missing stream")
    add("--max-memory", type=float, metavar="GB", help="for the data; default: half of what is free")
    add("--keep-padding", action="store_true", help="treat padding as data, for imported models")
    return add


def reading_options(arguments: Namespace) -> dict[str, Any]:
    """The options for `mmf.data.load` that the user gave."""
    given = {name[len("data_") :]: value for name, value in vars(arguments).items() if name.startswith("data_")}
    given |= {name: dict(given.get(name) or ()) or None for name in ("columns", "roles")}
    return {name: value for name, value in given.items() if value is not None}


def add_training_data(parser: ArgumentParser) -> None:
    parser.add_argument("data", help=DATA_HELP)
    add = add_reading_options(parser)
    add("--aligned", action="store_true", help="step i of every stream is the same moment")
    _add_task_options(add)


def add_table_options(parser: ArgumentParser) -> None:
    """For a table of clips and transcripts."""
    add = _add_label_options(parser)
    add("--unlabelled", "labelled", action="store_false", help="ignore the labels, or their absence")
    _add_task_options(add)


def _add_task_options(add: Any) -> None:
    add("--task", choices=_TASKS, help="default: from the format and the labels")
    add("--class-names", type=_names, metavar="NAME,...", help="the classes or label columns, in order")


def saved_result(data: "Dataset", output: str) -> Result:
    splits = {name: len(data[name]) for name in ("train", "valid", "test")}
    result = {"output": output, "splits": splits, "streams": data.spec.streams, "task": data.spec.task}
    return Result(result, f"{data.reading}\nWrote {data} to {output}")


def load_training_data(arguments: Namespace) -> "Dataset":
    from keras_mmfusion.data import load

    data = load(arguments.data, **reading_options(arguments))
    decided = data.reading.columns or data.reading.drawn
    if decided and not getattr(arguments, "quiet", False):
        print(data.reading, flush=True)
    return data


def add_scoring_options(parser: ArgumentParser) -> None:
    """For a verb that gives `arguments.data` to a saved model."""
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--split", choices=["train", "valid", "test"], default="test")
    which.add_argument("--all", action="store_true", dest="every_sample", help="use every sample, whatever its split")
    add_reading_options(parser)


def load_scoring_data(arguments: Namespace, spec: "Spec", labelled: bool = True) -> "Dataset":
    """The data in the model's terms. With --all, every sample is in `arguments.split`.

    A table of clips or transcripts is extracted by the model's extractors.
    """
    from keras_mmfusion.data import load
    from keras_mmfusion.data.readers.media_table import is_media_table
    from keras_mmfusion.workflows.extract import extract

    options = reading_options(arguments) | ({"split": arguments.split} if arguments.every_sample else {})
    read = extract if set(spec.streams) <= set(spec.extractors) and is_media_table(arguments.data) else load
    return read(arguments.data, like=spec, labelled=labelled, **options)
