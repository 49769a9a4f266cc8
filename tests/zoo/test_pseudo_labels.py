"""Self-MM's pseudo-labels: their rule, how a sample is known again, and where they are kept."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_mmfusion as mmf
from keras_mmfusion.layers.inner.pseudo_labels import PseudoLabels
from keras_mmfusion.ops.fingerprints import fingerprints
from keras_mmfusion.ops.masks import Stream
from tests.helpers import WIDTHS, apart, close, normal, scatter, small, small_options, to_numpy
from tests.layers import equations as eq
from tests.zoo.test_baseline_equations import plain
from tests.zoo.test_multitask_equations import NO_DROPOUT, added_loss

one_backend = pytest.mark.one_backend


class Rule:
    """The paper's steps, on a table that is indexed by sample. Head 0 is the fused one."""

    def __init__(self, y, heads, width):
        self.y, self.labels = y, np.repeat(y[:, None], heads, axis=1).astype("float64")
        self.features = np.zeros((len(y), heads, width))

    def leaning(self, features, head):
        sides = self.labels[:, head] > 0, self.labels[:, head] < 0
        positive, negative = (np.linalg.norm(features[:, head] - self.features[x, head].mean(0), axis=1) for x in sides)
        return (negative - positive) / (positive + 1e-8)

    def visit(self, rows, features, epoch):
        before, y = self.labels[rows], self.y[rows, None]
        if epoch > 1:
            r = np.stack([self.leaning(features, head) for head in range(features.shape[1])], axis=1)
            proposed = np.clip(y * r / (2 * (r[:, :1] + 1e-8)) + (y + r - r[:, :1]) / 2, -3, 3)
            self.labels[rows, 1:] = (((epoch - 1) * before + 2 * proposed) / (epoch + 1))[:, 1:]
        self.features[rows] = features
        return before


def visit(table, names, y, features, present=None):
    """The pseudo-labels and their weights, for samples that are named by numbers."""
    keys, y = np.stack([names, names], axis=1), np.reshape(y, (-1, 1))
    present = np.ones(features.shape[:2], bool) if present is None else present
    floats = (ops.convert_to_tensor(np.asarray(x, "float32")) for x in (keys, y, features))
    shifts, weights = map(to_numpy, table.visit(*floats, ops.convert_to_tensor(present)))
    return y + shifts, weights


Y = np.array([3.0, -1.0, 0.0, 1.0, -2.5, 2.0, -0.5, 1.5])


@pytest.mark.parametrize("unit", [1, pytest.param(1000, marks=one_backend)])
def test_the_rule_in_any_units(unit):
    table, rule = PseudoLabels(8, 3, 4), Rule(Y, 3, 4)
    for epoch in (1, 2, 3, 4):
        for rows in np.random.default_rng(epoch).permutation(8).reshape(2, 4):
            features = normal(8, 3, 4, seed=epoch)[rows] + Y[rows, None, None]
            labels, weights = visit(table, rows, unit * Y[rows], features)
            expected = rule.visit(rows, features, epoch)
            close(labels / unit, expected, 1e-3)
            close(weights, np.tanh(np.abs(expected - Y[rows, None])), 1e-3)
            assert weights.any() == (epoch > 2)


@one_backend
def test_a_worked_example():
    table, y = PseudoLabels(3, 3, 1), [1, 3, -3]
    visit(table, [0, 1, 2], y, np.tile([[[0.0]], [[0.0]], [[7.0]]], (1, 3, 1)))
    # With centres at 0 and 7, these points have r = 0.5, -0.25 and 0.5.
    features = np.array([[[2.8], [4.0], [2.8]]])
    visit(table, [0], y[:1], features)
    close(visit(table, [0], y[:1], features)[0], np.array([[1, 0.25, 1]]))


@one_backend
def test_labels_of_one_sign_are_parted_at_their_mean():
    def revised(y):
        table = PseudoLabels(8, 2, 4)
        return [visit(table, range(8), y, normal(8, 2, 4, seed=epoch))[0] for epoch in range(3)][-1]

    centred = Y - Y.mean()
    close(revised(centred + 10) - 10, revised(centred), 1e-3)
    apart(revised(centred)[:, 1], centred)


@one_backend
def test_repeated_unlabelled_and_surplus_samples_and_missing_streams():
    table, names = PseudoLabels(3, 3, 4), [0, 1, 0, 2, 3, 4]
    y, present = np.array([1, -1, 1, np.nan, 2, -2]), np.ones((6, 3), bool)
    present[4, 2] = False
    for epoch in range(3):
        _, weights = visit(table, names, y, normal(6, 3, 4, seed=epoch), present)
    close(table.columns["visits"].numpy()[:3], np.full(3, 3))
    assert (weights > 0).astype(int).tolist() == [[0, 1, 1]] * 3 + [[0, 0, 0], [0, 1, 0], [0, 0, 0]]


def test_a_fingerprint_ignores_padding_and_tells_like_samples_apart():
    flags = [np.array(list(f"{number:012b}"), "float32").reshape(6, 2) for number in range(4096)]
    found = [
        to_numpy(fingerprints([Stream(*map(ops.convert_to_tensor, parts))]))
        for parts in ([np.stack(flags)], scatter(flags, 9))
    ]
    np.testing.assert_array_equal(*found)
    assert len(np.unique(found[0], axis=0)) == len(flags)


@one_backend
def test_the_loss_on_pseudo_labels():
    model = plain("self_mm", sequential=[], include_top=True, **NO_DROPOUT)
    samples = [{key: normal(3, width, seed=row) + y for key, width in WIDTHS.items()} for row, y in enumerate(Y)]
    z = [np.stack([sample[key].mean(axis=0) for sample in samples]) for key in WIDTHS]
    inputs = {"fused": np.hstack(z), **{f"features_{m}": z[m] for m in range(3)}}
    features = np.stack([eq.relu(eq.dense(model.heads, name, x)) for name, x in inputs.items()], axis=1)
    hidden = [eq.relu(eq.dense(model.heads, f"hidden_{m}", features[:, m + 1])) for m in range(3)]
    own, rule = np.hstack([eq.dense(model.heads, f"output_{m}", hidden[m]) for m in range(3)]), Rule(Y, 4, 12)
    for epoch in (1, 2, 3, 4):
        labels = rule.visit(np.arange(8), features, epoch)[:, 1:]
        expected = (np.tanh(np.abs(labels - Y[:, None])) * np.abs(own - labels)).mean(axis=0).sum()
        assert (expected > 0.01) == (epoch > 2)
        close(added_loss(model, samples, Y[:, None].astype("float32")), expected, 1e-3)


def signed_data(count=24):
    y = np.linspace(-3, 3, count)
    lengths = 3 + np.arange(count) % 3
    inputs = {key: [normal(n, WIDTHS[key], seed=row) + y[row] for row, n in enumerate(lengths)] for key in WIDTHS}
    return mmf.data.from_arrays(inputs, y, split=["train", "train", "valid"] * (count // 3))


def test_plain_fit_makes_room_and_revises_labels_that_a_saved_file_does_not_hold(tmp_path):
    model, y = small("self_mm", samples=2, sequential=[]), np.linspace(-3, 3, 12)
    model.fit({key: normal(12, 3, WIDTHS[key]) for key in WIDTHS}, y, batch_size=4, epochs=3, verbose=0)
    table = {name: column.numpy()[:-1] for name, column in model.pseudo_labels.columns.items()}
    close(table["visits"], np.full(12, 3))
    close(np.sort(table["labels"][:, 0]), y)
    apart(table["labels"][:, 1], table["labels"][:, 0])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert not any(column.numpy().any() for column in loaded.pseudo_labels.columns.values())


@pytest.mark.thorough("jax")
def test_pseudo_labels_survive_a_resume(tmp_path):
    class Interrupt(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 3:
                raise KeyboardInterrupt

    data, options = signed_data(), {**small_options("self_mm"), "plain": True, "epochs": 5, "verbose": 0}
    whole = mmf.train("self_mm", data, **options)
    with pytest.raises(KeyboardInterrupt):
        mmf.train("self_mm", data, directory=tmp_path, callbacks=[Interrupt()], **options)
    resumed = mmf.train("self_mm", data, directory=tmp_path, **options)
    close(resumed.pseudo_labels.columns["visits"].numpy()[:16], np.full(16, 5))
    close(resumed.pseudo_labels.columns["labels"].numpy(), whole.pseudo_labels.columns["labels"].numpy())
    close(mmf.predict(resumed, data.valid), mmf.predict(whole, data.valid))
