"""Self-MM's labels for single streams, which training keeps and revises for every sample."""

from typing import Any

import keras
from keras import ops

from keras_mmfusion.ops.masks import Tensor, step_numbers

# The rule mixes labels with ratios of distances. It was made for labels from -3 to 3, so ours are scaled to that.
_BOUND = 3.0
_EPSILON = 1e-8


class PseudoLabels(keras.layers.Layer):
    """A table with a row for each training sample. Head 0 is the fused one, whose label is the true one, y.

    From a sample's second visit on, with F a head's features, and C the mean F of the samples on either side:

        r = (|F - C_neg| - |F - C_pos|) / |F - C_pos|,  y' = clip(y r_m / (2 r_0) + (y + r_m - r_0) / 2)
        y_m = ((n - 1) y_m + 2 y') / (n + 1) at visit n

    The table is state, as a random seed is: a checkpoint of `mmf.train` holds it. It is not among the `weights`,
    since no prediction needs it, and a model that is handed on must not carry its training labels.
    """

    def __init__(self, samples: int, heads: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.samples = samples
        # One further row takes the writes that are not wanted.
        shapes = {"keys": (3,), "visits": (), "labels": (heads,), "stored": (heads,), "features": (heads, width)}
        options = {"trainable": False, "autocast": False, "aggregation": "only_first_replica"}
        self.columns = {
            name: self.add_weight((samples + 1, *shape), "zeros", "float32", name=f"pseudo_{name}", **options)
            for name, shape in shapes.items()
        }
        self.built = True

    @property
    def weights(self) -> list[keras.Variable]:
        return []

    def save_own_variables(self, store: Any) -> None:
        pass

    def load_own_variables(self, store: Any) -> None:
        pass

    def visit(self, fingerprints: Tensor, y: Tensor, features: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """Reads a batch's pseudo-labels, and then revises them. A sample that finds no room keeps its true label.

        Args:
            fingerprints: [batch, 2].
            y: The true labels [batch, 1], with NaN where there is none.
            features: Every head's F, [batch, heads, width].
            present: Boolean [batch, heads].

        Returns:
            y_m - y, and the weight of each loss: both [batch, heads].
        """
        table = {name: column.value[:-1] for name, column in self.columns.items()}
        labelled = ~ops.isnan(y)
        y = ops.where(labelled, y, 0.0)
        keys = ops.concatenate([fingerprints, y], axis=1)
        rows, known, places = self._find(keys, labelled[:, 0], table)
        old = {name: ops.take(table[name], rows, axis=0) for name in table}
        known = ops.expand_dims(known, 1)
        labels, visits = ops.where(known, old["labels"], y), ops.where(known[:, 0], old["visits"], 0.0) + 1

        middle, unit = _middle_and_unit(table["labels"][:, 0], table["visits"] > 0)
        leaning, has_sides = _leaning(features, ops.sign(table["labels"] - middle) * table["stored"], table["features"])
        fused, scaled = leaning[:, :1], (y - middle) / unit
        proposed = scaled * leaning / (2 * (fused + _EPSILON)) + (scaled + leaning - fused) / 2
        proposed = middle + unit * ops.clip(proposed, -_BOUND, _BOUND)
        share = ops.expand_dims(2 / (visits + 1), 1)
        revised = known & present & has_sides & has_sides[0] & (step_numbers(features.shape[1]) > 0)
        new = {
            "keys": keys,
            "visits": visits,
            "labels": ops.where(revised, labels + share * (proposed - labels), labels),
            "stored": ops.cast(present | (known & (old["stored"] > 0)), "float32"),
            "features": ops.where(ops.expand_dims(present, -1), features, old["features"]),
        }
        for name, column in self.columns.items():
            column.assign(ops.scatter_update(column.value, ops.expand_dims(places, 1), new[name]))
        return labels - y, ops.tanh(ops.abs(labels - y) / unit)

    def _find(self, keys: Tensor, labelled: Tensor, table: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """For each sample: the row to read, whether that row is its own, and the row to write."""
        used = table["visits"] > 0
        matches = ops.cast(_equal(keys, table["keys"]) & used, "int32")
        rows, known = ops.argmax(matches, axis=1), (ops.max(matches, axis=1) > 0) & labelled
        # A sample can be in one batch twice.
        earlier = ops.tril(ops.cast(_equal(keys, keys) & labelled, "int32"), -1)
        writes = labelled & ops.equal(ops.max(earlier, axis=1), 0)
        free = ops.sum(ops.cast(used, "int32")) + ops.cumsum(ops.cast(writes & ~known, "int32")) - 1
        return rows, known, ops.where(writes, ops.where(known, rows, ops.minimum(free, self.samples)), self.samples)


def _equal(keys: Tensor, others: Tensor) -> Tensor:
    return ops.all(ops.equal(ops.expand_dims(keys, 1), others), axis=2)


def _middle_and_unit(labels: Tensor, used: Tensor) -> tuple[Tensor, Tensor]:
    """What parts the two sides: zero, or the mean of labels that have one sign. And a third of their reach from it."""
    count = ops.maximum(ops.sum(ops.cast(used, "float32")), 1)
    middle = ops.where((ops.min(labels) < 0) & (ops.max(labels) > 0), 0.0, ops.sum(labels) / count)
    reach = ops.max(ops.where(used, ops.abs(labels - middle), 0.0))
    return middle, ops.where(reach > 0, reach / _BOUND, 1.0)


def _leaning(features: Tensor, sides: Tensor, stored: Tensor) -> tuple[Tensor, Tensor]:
    """r [batch, heads], from the table's sides [rows, heads] and features; and whether each head has both sides."""
    members = ops.stack([ops.relu(sides), ops.relu(-sides)], axis=2)
    counts = ops.sum(members, axis=0)
    centres = ops.einsum("nhs,nhf->hsf", members, stored) / ops.expand_dims(ops.maximum(counts, 1), -1)
    distances = ops.sqrt(ops.sum(ops.square(ops.expand_dims(features, 2) - centres), axis=3))
    positive, negative = ops.unstack(distances, axis=2)
    return (negative - positive) / (positive + _EPSILON), ops.min(counts, axis=1) > 0
