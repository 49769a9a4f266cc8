"""How far each stream is shortened before it is fused."""

import math
from collections.abc import Collection

from keras_mmfusion.spec import Spec

# An encoder's blocks see about this many steps, and a quarter of them come out.
_ENCODED_STEPS = 32
# A stream with no encoder is averaged only if it is longer than this.
_LONG = 40


def auto_strides(spec: Spec, convolved: Collection[str], limits: tuple[int, int]) -> tuple[int, ...]:
    """A stream with no encoder is brought down to the square root of its usual length, within `limits`."""
    if spec.per_step or not spec.lengths:
        return (1,) * len(spec.streams)
    pairs = list(zip(spec.streams, spec.lengths, strict=True))
    strides = [_encoded(n) if name in convolved else _averaged(n, *limits) for name, n in pairs]
    if not spec.aligned:
        return tuple(strides)
    averaged = [stride for (name, _), stride in zip(pairs, strides, strict=True) if name not in convolved]
    return (max(averaged or strides),) * len(strides)


def _encoded(length: int) -> int:
    if length <= 24:
        return 1 if length <= 12 else 2
    ratio = length / _ENCODED_STEPS
    # Even where it can be, so that part of it is taken by pooling.
    return 4 * (1 if ratio < 1.5 else 2 * round(ratio / 2) if ratio < 9 else 4 * round(ratio / 4))


def _averaged(length: int, fewest: int, most: int) -> int:
    return -(-length // min(max(math.isqrt(length), fewest), most)) if length > _LONG else 1
