"""What `export` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ExportReport:
    """What `export` wrote, and what its check found.

    Attributes:
        path: The file, or the new version's folder.
        format: "TF Serving", "TFLite" or "ONNX".
        size_bytes, float32_bytes: The artifact's size, and its size before any quantisation.
        difference, tolerance: The largest difference from Keras in the check, and the most that was allowed.
            For "full_int8", the mean difference over the samples that calibrated it.
        description: The inputs, outputs, window, rates, columns, units and class names, as the artifact carries them.
        metrics: Given data, the metrics of "keras" and of the "exported" model, and their "change".
        arena_bytes: For a static TFLite file, the working memory with which it passed the check in TFLite Micro.
        micro_fault: Otherwise, why it did not. Both are None for other artifacts.
    """

    path: Path
    format: str
    size_bytes: int
    float32_bytes: int
    difference: float
    tolerance: float
    description: dict[str, Any]
    metrics: dict[str, dict[str, float]] | None
    arena_bytes: int | None
    micro_fault: str | None


def metrics_change(before: dict[str, float], after: dict[str, float]) -> dict[str, dict[str, float]]:
    names = [name for name in before if not name.startswith("baseline")]
    return {
        "keras": {name: before[name] for name in names},
        "exported": {name: after[name] for name in names},
        "change": {name: after[name] - before[name] for name in names},
    }
