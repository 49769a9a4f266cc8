import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_mmfusion as mmf
from keras_mmfusion.data.buckets import MAX_BUCKETS
from tests.helpers import close, small


def numbered(lengths):
    """A split in which every value of sample i, and its label, is i."""
    inputs = {
        name: [np.full((pair[column], 1), row) for row, pair in enumerate(lengths)] for column, name in enumerate("ab")
    }
    return mmf.data.from_arrays(inputs, np.arange(len(lengths), dtype=float), split=["train"] * len(lengths)).train


@given(
    lengths=st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9)), max_size=70).map(lambda x: [(1, 1), *x]),
    batch_size=st.integers(1, 9),
    shuffle=st.booleans(),
)
def test_every_sample_comes_whole_and_once_an_epoch(lengths, batch_size, shuffle):
    batches = numbered(lengths).batches(batch_size, shuffle=shuffle)
    for _ in range(2):
        batches.on_epoch_begin()
        seen = []
        for inputs, labels in batches:
            for row, sample in enumerate(labels.astype(int)):
                for name, length in zip("ab", lengths[sample], strict=True):
                    assert inputs[name][row, inputs[f"{name}_mask"][row] > 0, 0].tolist() == [sample] * length
            seen += labels.tolist()
        assert (sorted(seen) if shuffle else seen) == list(range(len(lengths)))
        assert len(batches) == -(-len(lengths) // batch_size)


def test_buckets_save_most_padding_and_still_shuffle():
    lengths = np.minimum(np.random.default_rng(0).geometric(1 / 12, 1200), 50)
    batches = numbered([(n, n) for n in lengths]).batches(24)
    epochs = []
    for _ in range(2):
        batches.on_epoch_begin()
        epochs.append({frozenset(labels.tolist()) for _, labels in batches})
    assert not epochs[0] & epochs[1]
    assert sum(inputs["a"].size for inputs, _ in batches) < 1.5 * lengths.sum()
    assert len(batches.shapes) <= MAX_BUCKETS


def test_nearly_equal_lengths_are_shuffled_as_one():
    assert len(numbered([(48 + row // 200, 9) for row in range(600)]).batches(32).shapes) == 1


def test_fit_sees_every_sample_once_even_if_the_first_batches_are_alike():
    class Counter(keras.Model):
        def call(self, inputs):
            return keras.ops.max(inputs["b"], axis=1) * self.gain

    model = Counter()
    model.gain = model.add_weight((), "ones")
    model.compile(keras.optimizers.SGD(0.0), lambda labels, outputs: keras.ops.squeeze(outputs, -1))
    split = numbered([(2, 1)] * 28 + [(30, 9)] * 5)
    for shuffle in (True, False):
        losses = model.fit(split.batches(4, shuffle=shuffle), epochs=2, verbose=0).history["loss"]
        assert losses == pytest.approx([16, 16])


def test_predict_on_shuffled_batches_keeps_the_order_of_the_labels():
    split = numbered([(3, 2)] * 12)
    model = small("mfn", {"a": 1, "b": 1})
    close(model.predict(split.batches(4), verbose=0), mmf.predict(model, split))
