"""torch's own Adam kernel, which makes one pass over each weight where Keras makes eight."""

from collections.abc import Sequence

import keras

from keras_mmfusion.ops.masks import Tensor


def has_fused_adam(gradients: Sequence[Tensor]) -> bool:
    if keras.backend.backend() != "torch":
        return False
    import torch

    plain = all(type(x) is torch.Tensor and (x.is_cpu or x.is_cuda) and not x.is_sparse for x in gradients)
    return plain and not torch.compiler.is_compiling()


def clipped(gradients: Sequence[Tensor], most: float) -> list[Tensor]:
    """Scaled down so that their joint norm is at most `most`."""
    import torch

    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    return list(torch._foreach_mul(gradients, (most / norm).clamp(max=1)))


def fused_adam(
    rows: Sequence[tuple[Tensor, Tensor, Tensor, Tensor]], rate: Tensor, betas: tuple[float, float], epsilon: float
) -> None:
    """For each (weight, gradient, mean, square): new moments, and weight -= rate mean / (sqrt(square) + eps)."""
    import torch
    from torch.optim.adam import adam

    weights, gradients, means, squares = map(list, zip(*rows, strict=True))
    # So late a step that torch's own correction of the moments' bias is 1. Keras puts its correction into the rate.
    late = torch.full((len(rows),), 1e9, device=weights[0].device).unbind()
    options = {"beta1": betas[0], "beta2": betas[1], "eps": epsilon, "lr": rate, "weight_decay": 0.0}
    with torch.no_grad():
        gradients = [x.contiguous() for x in gradients]
        adam(weights, gradients, means, squares, [], list(late), fused=True, amsgrad=False, maximize=False, **options)
