"""Keeps targets that are not known, and padding, out of any loss."""

from keras import ops

from keras_mmfusion.ops.masks import Tensor


def known_only(
    targets: Tensor, outputs: Tensor, weights: Tensor | None, real_steps: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """A loss's three arguments, such that each sample's loss is the mean over its known targets.

    Where a target is NaN, it and the output become 0, which costs nothing and has no gradient.

    Args:
        targets: Shaped like `outputs`. Those of another form, which a user's loss may take, stay as they are.
        outputs: [batch, outputs], or [batch, steps, outputs].
        weights: The samples' or the steps' weights, if any.
        real_steps: For targets at every step, which steps [batch, steps] are not padding.
    """
    shape = tuple(getattr(targets, "shape", ()))
    alike = len(shape) == len(outputs.shape) and shape[-1] in (outputs.shape[-1], None)
    if not alike and real_steps is None:
        return targets, outputs, weights
    counted = share = 1.0 if real_steps is None else ops.cast(real_steps, "float32")
    if alike:
        known = ops.logical_not(ops.isnan(ops.cast(targets, "float32")))
        targets, outputs = (ops.where(known, x, ops.zeros_like(x)) for x in (targets, outputs))
        share = counted * ops.mean(ops.cast(known, "float32"), axis=-1)
    if real_steps is not None:
        share = ops.mean(share, axis=1, keepdims=True)
    # A sample with no known target keeps a weight of 1: a large one would magnify the rounding of its loss of 0.
    factors = counted / ops.where(share > 0, share, 1.0)
    if weights is not None:
        rows = (-1,) if real_steps is None else (ops.shape(outputs)[0], -1)
        factors = factors * ops.reshape(ops.cast(weights, "float32"), rows)
    return targets, outputs, factors
