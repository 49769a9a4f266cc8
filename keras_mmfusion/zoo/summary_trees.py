"""Extremely randomised trees (Geurts et al., 2006) on summary statistics: a member of the "auto" blend."""

import random
from typing import Any

import numpy as np
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.data import Split
from keras_mmfusion.layers.base import MapLayer, serializable
from keras_mmfusion.layers.inner.stem import LEARNED_WIDTH
from keras_mmfusion.ops.masks import Stream, Tensor, step_numbers
from keras_mmfusion.ops.statistics import STATISTICS, moments, statistics
from keras_mmfusion.ops.temporal import real_steps
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import known_moments, task_of
from keras_mmfusion.zoo.closed_form import ClosedFormModel
from keras_mmfusion.zoo.weighing import sample_weights

_DEPTH = 20
# Statistics are in standard deviations. One that varies by less than this is constant but for rounding.
_CONSTANT = 1e-4


class Forest(MapLayer):
    """Trees of up to `leaves` leaves each, as flat arrays. A leaf is its own child on both sides."""

    def __init__(self, trees: int, leaves: int, outputs: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.trees = trees
        self.leaves = leaves
        self.outputs = outputs
        nodes = trees * 2 * leaves
        self.feature = self.add_statistic("feature", nodes, "zeros")
        self.threshold = self.add_statistic("threshold", nodes, "zeros")
        self.children = self.add_statistic("children", 2 * nodes, "zeros")
        self.leaf_values = self.add_statistic("leaf_values", trees * leaves * outputs, "zeros")
        self.built = True

    def mean_leaf(self, features: Tensor) -> Tensor:
        """From [batch, features] to [batch, outputs]."""
        rows = ops.expand_dims(step_numbers(ops.shape(features)[0]), 1)
        feature, children = (ops.cast(x.value, "int32") for x in (self.feature, self.children))
        flat, starts = ops.reshape(features, (-1,)), rows * features.shape[1]
        # Zeros for each row. TFLite would fold a product with 0 into a constant of one row.
        node = ops.minimum(rows, 0) + step_numbers(self.trees) * (2 * self.leaves)
        for _ in range(_DEPTH):
            right = ops.take(flat, starts + ops.take(feature, node)) > ops.take(self.threshold.value, node)
            node = ops.take(children, 2 * node + ops.cast(right, "int32"))
        # A leaf has no use for a threshold, so that holds the place of its values.
        places = ops.expand_dims(ops.cast(ops.take(self.threshold.value, node), "int32"), -1) * self.outputs
        return ops.mean(ops.take(self.leaf_values.value, places + step_numbers(self.outputs)), axis=1)

    def assign(self, trees: list[Any], columns: np.ndarray, values: list[np.ndarray]) -> None:
        """From scikit-learn's trees, which were fitted to these columns, and each one's values [nodes, outputs]."""
        feature, threshold = np.zeros((2, self.trees, 2 * self.leaves), "float32")
        children = np.zeros((self.trees, 2 * self.leaves, 2), "float32")
        leaf_values = np.zeros((self.trees, self.leaves, self.outputs), "float32")
        for index, (tree, own) in enumerate(zip(trees, values, strict=True)):
            nodes, leaf = np.arange(tree.node_count), tree.children_left < 0
            feature[index, nodes] = columns[np.maximum(tree.feature, 0)]
            threshold[index, nodes] = np.where(leaf, index * self.leaves + np.cumsum(leaf) - 1, tree.threshold)
            sides = np.where(leaf, nodes, [tree.children_left, tree.children_right])
            children[index, nodes] = index * 2 * self.leaves + sides.T
            leaf_values[index, : leaf.sum()] = own[leaf]
        variables = self.feature, self.threshold, self.children, self.leaf_values
        for variable, value in zip(variables, (feature, threshold, children, leaf_values), strict=True):
            variable.assign(value.ravel())


@serializable
class SummaryTrees(ClosedFormModel):
    """The trees read each stream's length, and 30 statistics of each feature; of an encoder's features, only two.

    Args:
        trees: The number of trees.
        leaves: The most leaves of each.
    """

    def __init__(self, spec: Spec, *, trees: int = 160, leaves: int = 512, **kwargs: Any) -> None:
        super().__init__(spec, **{"strides": 1, **kwargs})
        self.trees = checks.positive("trees", trees)
        self.leaves = checks.positive("leaves", leaves)
        if self.include_top:
            self.forest = Forest(trees, leaves, spec.num_outputs, **self.part("forest"))
        count = sum(1 + width * (2 if width > LEARNED_WIDTH else STATISTICS) for width in self.stem.widths)
        self.finish(spec.num_outputs if self.include_top else count, 0.0, 0)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        parts = []
        for stream in streams:
            found = (moments if stream.values.shape[2] > LEARNED_WIDTH else statistics)(stream)
            parts += [ops.sum(real_steps(stream), axis=1), ops.reshape(found, (-1, found.shape[1] * found.shape[2]))]
        features = ops.concatenate(parts, axis=-1)
        return task_of(self.spec).scores_of(self.forest.mean_leaf(features)) if self.include_top else features

    def activations(self, lengths: list[int]) -> int:
        return 12 * sum(length * width for length, width in zip(lengths, self.stem.widths, strict=True))

    def solve(self, features: np.ndarray, split: Split) -> None:
        from sklearn.ensemble import ExtraTreesRegressor

        task, labels, outputs = task_of(self.spec), split.target_rows(), self.spec.num_outputs
        # On one-hot rows, the squared error is the Gini impurity.
        targets = np.eye(outputs)[labels[:, 0]] if task.exclusive else self.head.standardized(labels)
        columns = np.flatnonzero(np.ptp(features, axis=0) >= min(_CONSTANT, np.ptp(features, axis=0).max()))
        forest = ExtraTreesRegressor(
            self.trees,
            max_depth=_DEPTH,
            max_leaf_nodes=max(self.leaves, 2),
            min_samples_leaf=1 + len(labels) // 1500,
            max_features=min(len(columns), max(int(len(columns) ** 0.5), min(len(columns) // 10, 100))),
            random_state=random.getrandbits(32),
        )
        weights = sample_weights(task, labels, self.rare_classes)
        weights = weights if split.weights is None else weights * split.weights
        # The trees grow on the means in place of unknown targets, but their leaves hold only known ones.
        filled = np.where(missing := np.isnan(targets), known_moments(targets)[0], targets)
        forest.fit(features := features[:, columns], filled[:, 0] if outputs == 1 else filled, weights)
        trees = [each.tree_ for each in forest.estimators_]
        values = [_known_means(x, features, targets, weights) if missing.any() else x.value[:, :, 0] for x in trees]
        self.forest.assign(trees, columns, values)
        favour = self.rare_classes and not task.exclusive
        self.head.set_output(np.eye(outputs), -self.rare_classes * self.head.log_prior.numpy() if favour else 0)


def _known_means(tree: Any, features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each node's mean [nodes, outputs] of the targets that are not NaN. A node that has none takes its parent's."""
    members, known = tree.decision_path(np.ascontiguousarray(features, "float32")).T, ~np.isnan(targets)
    totals, counts = (members @ (weights[:, None] * x) for x in (np.nan_to_num(targets), known))
    means = totals / np.where(counts > 0, counts, 1)
    for node in np.flatnonzero(tree.children_left >= 0):  # parents come before their children
        for child in (tree.children_left[node], tree.children_right[node]):
            means[child] = np.where(counts[child] > 0, means[child], means[node])
    return means
