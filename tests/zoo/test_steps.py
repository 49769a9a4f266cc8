"""The quicker training steps give the updates of Keras's own."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_mmfusion.zoo import long_stream_model, memory
from keras_mmfusion.zoo.fused_adam import FusedAdam
from keras_mmfusion.zoo.parts import count_parts
from tests.helpers import WIDTHS, apart, close, normal, small

_CERTAIN = dict.fromkeys(("dropout", "embedding_dropout", "output_dropout", "stream_dropout"), 0.0)


@pytest.fixture
def counts(monkeypatch):
    """Makes every batch heavy, and collects the number of parts of each step that is taken or traced."""
    found, step = [], long_stream_model.step_in_parts
    monkeypatch.setattr(memory, "numbers_at_once", lambda: 1)
    monkeypatch.setattr(long_stream_model, "step_in_parts", lambda *given: found.append(given[3]) or step(*given))
    return found


def ragged_batch(rows):
    inputs = {name: normal(rows, 5, width) for name, width in WIDTHS.items()}
    return inputs | {f"{name}_mask": np.arange(5) <= np.arange(rows)[:, None] % 5 for name in WIDTHS}


@pytest.mark.one_backend
@given(st.integers(1, 200), st.integers(0, 300))
def test_parts_are_equal_small_enough_and_as_few_as_can_be(rows, most):
    assert count_parts(rows, most) == next(n for n in range(1, rows + 1) if rows % n == 0 and rows // n <= max(most, 1))


@pytest.mark.parametrize(
    "task", ["classification", pytest.param("sequence_regression", marks=[pytest.mark.one_backend])]
)
def test_a_batch_in_parts_gives_the_update_and_the_logs_of_the_whole(task, request):
    per_step = task != "classification"
    options = {"task": task, "num_outputs": 3, "plain": True, "aligned": per_step, **_CERTAIN}
    whole, in_parts = small("gramformer", **options), small("gramformer", **options)
    in_parts.set_weights(whole.get_weights())
    labels = np.where(normal(6, 5, 3) > 1, np.nan, normal(6, 5, 3)) if per_step else np.arange(6) % 3

    def train(model):
        model.compile(keras.optimizers.SGD(0.1), model.loss, metrics=[] if per_step else ["accuracy"])
        weights = np.linspace(0.5, 2, 6)
        return model.fit(ragged_batch(6), labels, sample_weight=weights, batch_size=4, shuffle=False, verbose=0).history

    expected, counts = train(whole), request.getfixturevalue("counts")
    for name, values in train(in_parts).items():
        close(values, expected[name])
    assert counts
    for actual, wanted in zip(in_parts.get_weights(), whole.get_weights(), strict=True):
        close(actual, wanted)


def test_each_part_and_step_draws_its_own_dropout(counts):
    model = small("single_stream", plain=True, dropout=0.5)
    model.compile(keras.optimizers.SGD(0.0), model.loss)
    seeds = [x for x in model.variables if x.name == "seed_generator_state"]
    before = sum(int(x.numpy()[1]) for x in seeds)
    first, second = model.fit(ragged_batch(3), np.zeros(3), epochs=2, shuffle=False, verbose=0).history["loss"]
    apart(first, second)
    draws = sum(int(x.numpy()[1]) for x in seeds) - before
    assert counts and draws >= 6


@pytest.mark.one_backend
def test_a_loss_that_compares_rows_gets_the_whole_batch(counts):
    model = small("gramformer", plain=True)
    model.compile("adam", lambda y, outputs: keras.ops.std(outputs - y))
    assert model.fit(ragged_batch(4), np.zeros(4), verbose=0).history["loss"][0] > 0
    assert not counts


@pytest.mark.one_backend
@pytest.mark.parametrize(
    "options",
    [{}, {"global_clipnorm": 0.8, "weight_decay": 0.1}, {"gradient_accumulation_steps": 2}, {"amsgrad": True}],
)
def test_the_fused_adam_takes_the_steps_of_keras_adam(options):
    results = []
    for cls in (keras.optimizers.Adam, FusedAdam):
        weights, optimizer = [keras.Variable(normal(3, 4)), keras.Variable(normal(5))], cls(0.1, **options)
        for step, size in enumerate((1, 1e-7, 0, 10, 0.01, 1)):
            gradients = [keras.ops.convert_to_tensor(size * normal(*x.shape, seed=step + 1)) for x in weights]
            optimizer.apply(gradients, weights)
            close(gradients[1], size * normal(5, seed=step + 1))
        results.append([x.numpy() for x in (*weights, *optimizer.variables)])
    for expected, actual in zip(*results, strict=True):
        close(actual, expected)
