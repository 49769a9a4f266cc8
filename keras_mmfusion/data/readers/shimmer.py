"""Reads Shimmer's Consensys exports: "sep=", names such as Shimmer_40AC_Accel_LN_X_CAL, units, and the readings."""

import re
from collections import defaultdict
from pathlib import Path

from keras_mmfusion.data.readers.registry import open_table, register, start_of
from keras_mmfusion.data.source import Recording
from keras_mmfusion.data.tables.step_tables import StepTables


def _matches(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".dat", ".txt") and bool(
        re.search(rb"(?i)_Timestamp\w*_(UN)?CAL", start_of(path, 400))
    )


@register("shimmer", "Shimmer", "recording", _matches)
def read_shimmer(path: Path, name: str, tables: StepTables) -> Recording:
    table = open_table(path, tables.options)
    device = next((found[1] for column in table.names if (found := re.match("(?i)(.+_)Timestamp", column))), "")
    # Without the device's name, a model reads the files of another device too.
    table.rename([re.sub(f"(?i)^{re.escape(device)}", "", column) for column in table.names])
    streams = defaultdict(list)
    for column in table.names:
        if not re.match("(?i)battery|.*status|event|.*_range_", column):
            streams[re.match(r"(?i)accel_(ln|wr)|[^_]*", column)[0].lower()].append(column)  # type: ignore[index]
    return next(tables.recordings(table, name, own_labels=True, grouping=streams))
