"""The size of a model that has a stack for every ordered pair of streams, as MulT and TETFN do."""

from keras_mmfusion import checks
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo import memory

_MOST_WEIGHTS_UNASKED = 2**25


def usual_width(spec: Spec) -> int:
    return 32 if len(spec.streams) <= 3 else 16


def check_pairs_fit(model: str, spec: Spec, width: int | None, targets: int, advice: str = "") -> None:
    """Raises if the model would be too large. A `width` that was stated is refused only where it cannot fit."""
    joined = (len(spec.streams) - 1) * checks.positive("width", width or usual_width(spec))
    weights = 12 * targets * joined**2 + 2 * (targets * joined) ** 2  # the self-attention and the head
    limit = memory.device_memory() // (2 * memory.BYTES_PER_WEIGHT)
    if weights > (limit if width else min(limit, _MOST_WEIGHTS_UNASKED)):
        raise ValueError(
            f"{model} on {len(spec.streams)} streams would have over {weights:,} weights, too many to train here. "
            f"Use GRAMformer (gramformer), whose size grows linearly with the streams{advice}."
        )
