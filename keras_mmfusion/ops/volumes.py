"""det G(q, k_1, ..., k_M), the squared volume that a query spans with one key of each source.

Keys are a list of [..., keys, width], queries are [..., width, queries], and results are [..., keys, queries].
`absent` is a list of [..., keys, 1]: 1 where a source has no key (which must then be zero), else 0. An absent
key counts as a unit vector orthogonal to all others, so it leaves their volume as it is.
"""

from collections.abc import Callable, Sequence

from keras import ops

from keras_mmfusion.ops.masks import Tensor

# Keeps the direction of a vanishing key finite, and its gradient within float32.
_TINY = 1e-12


def _inner(a: Tensor, b: Tensor) -> Tensor:
    return ops.sum(a * b, axis=-1, keepdims=True)


def factored(keys: Sequence[Tensor], absent: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
    """det G(k_1..k_M) (|q|^2 - sum_m <q, e_m>^2), where e is an orthonormal basis of the keys."""
    basis: list[Tensor] = []
    base = 1.0
    for key, gap in zip(keys, absent, strict=True):
        for direction in basis:
            key = key - _inner(key, direction) * direction
        height = _inner(key, key)
        basis.append(key * ops.rsqrt(height + _TINY))
        base = base * (height + gap)

    def squared_volume(queries: Tensor) -> Tensor:
        distance = ops.sum(queries * queries, axis=-2, keepdims=True)
        for direction in basis:
            distance = distance - ops.square(direction @ queries)
        return base * distance

    return squared_volume


def by_determinant(keys: Sequence[Tensor], absent: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
    """The definition: one (M + 1) x (M + 1) determinant for each pair of steps."""
    among_keys = [[_inner(a, b) for b in keys] for a in keys]
    for index, gap in enumerate(absent):
        among_keys[index][index] = among_keys[index][index] + gap

    def squared_volume(queries: Tensor) -> Tensor:
        mixed = [key @ queries for key in keys]
        rows = [[ops.sum(queries * queries, axis=-2, keepdims=True), *mixed]]
        rows += [[first, *rest] for first, rest in zip(mixed, among_keys, strict=True)]
        shape = ops.shape(mixed[0])
        entries = ops.stack([ops.broadcast_to(entry, shape) for row in rows for entry in row], axis=-1)
        return ops.reshape(ops.det(ops.reshape(entries, (-1, len(rows), len(rows)))), shape)

    return squared_volume


METHODS = {"factored": factored, "det": by_determinant}
