"""Brings the options that an earlier release saved, in a model or a preset, up to date."""

from typing import Any

MODEL_FORMAT = 2
PRESET_FORMAT = 2
# Both formats 1 had only the plain stem. The earliest files also lack `spread` and `balance`.
_FORMAT_1 = {"plain": True, "augment": False, "rare_classes": 0.0, "spread": False, "balance": False}


def current_options(options: dict[str, Any], version: int, newest: int) -> dict[str, Any]:
    if version > newest:
        raise ValueError(f"It has format {version}, which needs a newer keras_mmfusion.")
    return {**_FORMAT_1, **options} if version == 1 else options
