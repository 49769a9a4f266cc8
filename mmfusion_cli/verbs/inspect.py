"""Describe a dataset: its format, splits, streams, labels and faults."""

from argparse import ArgumentParser, Namespace
from typing import Any

from mmfusion_cli.common import Result
from mmfusion_cli.data_options import add_training_data, reading_options
from mmfusion_cli.tables import aligned_text

_MOST_NAMED = 10


def add_arguments(parser: ArgumentParser) -> None:
    add_training_data(parser)


def run(arguments: Namespace) -> Result:
    from keras_mmfusion.data import Reading, inspect

    report = inspect(arguments.data, **reading_options(arguments))
    sizes = ", ".join(f"{name} {count}" for name, count in report["splits"].items())
    summary = [
        ["samples", sizes + (" (drawn here: the data names no splits)" if report["splits_drawn"] else "")],
        ["aligned", "yes" if report["aligned"] else "no"],
        ["groups", report["groups"] or "none"],
        ["repeated ids", _some(dict.fromkeys(report["repeated_ids"], ()))],
        ["ids in more than one split", _some(report["ids_in_several_splits"])],
        ["groups in more than one split", _some(report["groups_in_several_splits"])],
    ]
    streams = [["stream", "width", "steps: min/median/max", "padding", "non-finite", "masked steps", "empty"]]
    for name, found in report["streams"].items():
        lengths = "/".join(f"{steps:.10g}" for steps in found["lengths"].values())
        empty = f"{found['empty']} ({found['all_zero']} all zero)" if found["all_zero"] else found["empty"]
        streams.append(
            [name, found["width"], lengths, found["padding"], found["non_finite"], found["masked_steps"], empty]
        )
    parts = [str(Reading(**report["reading"])), aligned_text(summary), aligned_text(streams)]
    if report["labels"]:
        rows = [[name, *map(_balance, cells.values())] for name, cells in report["labels"].items()]
        title = "target: mean (range)" if report["task"].endswith("regression") else "label"
        parts.append(aligned_text([[title, *report["splits"]], *rows]))
    remarks = [f"{kind}: {text}" for kind in ("note", "problem") for text in report[f"{kind}s"]]
    return Result(report, "\n\n".join(filter(None, [*parts, "\n".join(remarks)])))


def _some(found: dict[str, Any]) -> str:
    named = [f"{name} ({', '.join(splits)})" if splits else name for name, splits in found.items()]
    more = ", ..." if len(named) > _MOST_NAMED else ""
    return f"{len(named)}: {', '.join(named[:_MOST_NAMED])}{more}" if named else "none"


def _balance(cell: Any) -> str:
    return str(cell) if isinstance(cell, int) else "{mean:.3g} ({min:.3g} to {max:.3g})".format(**cell)
