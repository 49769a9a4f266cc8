"""The batches of one split, as a Keras dataset."""

from typing import Any

import keras
import numpy as np

from keras_mmfusion.data.buckets import assemble, compiles_each_shape, length_buckets, length_table


class Batches(keras.utils.PyDataset):
    """Yields (inputs with int32 masks, labels), and then the split's weights if it has any. See `Split.batches`.

    Attributes:
        epoch: The epoch that starts next. It and the seed decide the order.
        shapes: The padded length of each stream, for each bucket.
    """

    def __init__(self, split: Any, batch_size: int, shuffle: bool, seed: int, uses: int | None = None) -> None:
        super().__init__()
        self.split = split
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.seed = seed
        self.epoch = 0
        self._lengths = length_table(split.streams, split.spec.aligned)
        self._buckets = length_buckets(self._lengths, batch_size, uses)
        self.shapes = [self._lengths[rows].max(axis=0) for rows in self._buckets]
        self._plan = self._make_plan()

    def __len__(self) -> int:
        return len(self._plan)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        rows, steps = self._plan[index]
        if not compiles_each_shape():
            steps = self._lengths[rows].max(axis=0)
        labels = self.split.labels[rows]
        if self.split.spec.per_step:
            labels = np.pad(labels[:, : steps[0]], [(0, 0), (0, max(steps[0] - labels.shape[1], 0)), (0, 0)])
        inputs = assemble(self.split.streams, rows, steps)
        inputs |= {name: inputs[name].reshape(len(rows), -1, *frame) for name, frame in self.split.spec.frames.items()}
        batch = inputs, labels
        return batch if self.split.weights is None else (*batch, self.split.weights[rows])

    def on_epoch_begin(self) -> None:
        self._plan = self._make_plan()
        self.epoch += 1

    def _cut(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows[start : start + self.batch_size] for start in range(0, len(rows), self.batch_size)]

    def _make_plan(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each batch's rows and padded lengths."""
        plan = self._order()
        if len(plan) > 1 and keras.backend.backend() == "tensorflow":
            # TensorFlow looks at batches 0 and 1 beforehand, and fixes every axis on which they agree.
            (rows, first), (_, second) = plan[:2]
            varies = np.ptp([shape for _, shape in plan], axis=0) > 0
            plan[0] = rows, first + (varies & (first == second))
        return plan

    def _order(self) -> list[tuple[np.ndarray, np.ndarray]]:
        if not self.shuffle:
            shapes = [*self.shapes, self._lengths.max(axis=0)]
            return [
                (rows, next(shape for shape in shapes if (self._lengths[rows] <= shape).all()))
                for rows in self._cut(np.arange(len(self.split)))
            ]
        random = np.random.default_rng([self.seed, self.epoch])
        plan = [
            (rows, shape)
            for bucket, shape in zip(self._buckets, self.shapes, strict=True)
            for rows in self._cut(random.permutation(bucket))
        ]
        # One batch from each end comes first, so that TensorFlow rarely needs the extra shape above.
        ends = list({0, len(plan) - 1})
        return [plan[index] for index in [*ends, *random.permutation(np.arange(1, len(plan) - 1))]]
