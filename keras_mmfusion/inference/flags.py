"""Says which samples are unlike anything that a model was trained on, so that its confidence means little."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.ranges import sample_statistics
from keras_mmfusion.zoo.fusion_model import FusionModel

_SEPARATOR = "; "
_ORDINARY_SHARE = 0.03
# A stream is nearly empty with less than this share of the fewest steps that it had in training.
_EMPTY = 0.5
# A feature that repeated this share of its values in training, as a slow thermometer does, cannot be called stuck.
_RESTS = 0.7
# How far past its range a spread must be, as a factor; and a level, as a share of the range.
_SPREAD_MARGIN = np.log(2.0)
_BALANCE_MARGIN = np.log(1.5)
_LEVEL_MARGIN = 0.5


def flags_of(model: FusionModel, streams: Mapping[str, Ragged]) -> list[str]:
    """For each sample, what is amiss, such as "gyro: stuck"; or "". A model that has no ranges flags nothing."""
    ranges = (model.provenance or {}).get("ranges", {})
    flags: list[list[str]] = [[] for _ in range(len(next(iter(streams.values()))))]
    for name, statistics in sample_statistics({name: streams[name] for name in ranges}).items() if ranges else ():
        if name not in model.reads:
            continue
        faults = _faults(statistics, {key: np.array(ends, float) for key, ends in ranges[name].items()})
        # Token ids and the like have no level or spread.
        kinds = list(faults)[: 2 if name in model.backbones else None]
        found = np.stack([faults[kind] for kind in kinds])
        for row in np.flatnonzero(found.any(axis=0)).tolist():
            flags[row].append(f"{name}: {kinds[found[:, row].argmax()]}")
    return [_SEPARATOR.join(own) for own in flags]


def warn_of_flags(flags: Sequence[str]) -> None:
    """Names the commonest faults. A few flags are only the tail of ordinary data."""
    if (count := sum(map(bool, flags))) > _ORDINARY_SHARE * len(flags):
        faults = Counter(fault for own in flags if own for fault in own.split(_SEPARATOR))
        commonest = ", ".join(f"{fault} ({times:,})" for fault, times in faults.most_common(3))
        warnings.warn(
            f"{count:,} of {len(flags):,} samples are unlike the training data, so do not trust their predictions. "
            f"{commonest}. Check the sensors and their units.",
            stacklevel=3,
        )


def _faults(statistics: Mapping[str, np.ndarray], ranges: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Which samples have each fault, the plainest fault first."""

    def excess(key: str, margin: float | np.ndarray) -> np.ndarray:
        low, high = ranges[key]
        return np.nan_to_num(np.maximum(np.maximum(low - statistics[key], statistics[key] - high), 0) / margin)

    steps, fewest = statistics["steps"][:, 0], ranges["steps"][0, 0]
    usual_repeats, (low, high) = ranges["repeats"][1], ranges["level"]
    swing = np.nan_to_num(np.exp(ranges["spread"][1]))
    level_margin = _LEVEL_MARGIN * np.maximum(high - low, swing) + 1e-6 * np.abs(high) + 1e-30
    far = [excess("level", level_margin), excess("spread", _SPREAD_MARGIN), excess("balance", _BALANCE_MARGIN)]
    return {
        "missing": (steps == 0) & (fewest > 0),
        "nearly empty": (steps > 0) & (steps < _EMPTY * fewest),
        "stuck": ((usual_repeats < _RESTS) & (statistics["repeats"] > 0.4 + 0.7 * usual_repeats)).any(axis=1),
        "far from the training data": np.any([np.square(np.minimum(x, 1e3)).mean(axis=1) > 1 for x in far], axis=0),
    }
