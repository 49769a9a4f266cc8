"""Targets at every step."""

import numpy as np
import pytest

import keras_mmfusion as mmf
from tests.helpers import WIDTHS, close, normal, randomize, small

SUMMING = ["concatenation", "lmf", "mbt", "mctn", "minirocket", "misa", "mmml", "self_mm", "tetfn", "tfn"]
OPTIONS = {"task": "sequence_regression", "num_outputs": 2, "aligned": True}
every_model = pytest.mark.parametrize("name", sorted(set(mmf.zoo.list_models()) - set(SUMMING)))


def spread(inputs, places, steps):
    """The inputs' steps at some places among NaN, with masks."""
    result = {}
    for key, x in inputs.items():
        result[key], result[f"{key}_mask"] = (
            np.full((2, steps, x.shape[2]), np.nan, "float32"),
            np.zeros((2, steps), "int32"),
        )
        result[key][:, places], result[f"{key}_mask"][:, places] = x, 1
    return result


@pytest.mark.mostly_shared
@every_model
def test_outputs_stay_at_their_steps_and_padding_changes_neither_them_nor_the_loss(name):
    model, places = randomize(small(name, **OPTIONS)), [2, 3, 5, 6]
    inputs, targets = {key: normal(2, 4, width) for key, width in WIDTHS.items()}, normal(2, 4, 2, seed=1)
    expected, padded_targets = np.zeros((2, 9, 2), "float32"), np.full((2, 9, 2), 100, "float32")
    expected[:, places], padded_targets[:, places] = model.predict_on_batch(inputs), targets
    close(model.predict_on_batch(spread(inputs, places, 9)), expected)
    close(model.test_on_batch(spread(inputs, places, 9), padded_targets), np.abs(expected[:, places] - targets).mean())


@pytest.mark.takes_turns
@every_model
def test_plain_fit_learns_a_target_that_moves(name):
    inputs = {key: normal(128, 6, width) for key, width in WIDTHS.items()}
    targets = inputs["words"][:, :, :2] * [1, -1]
    model = small(name, **OPTIONS, learning_rate=0.02, stream_dropout=0.0)
    model.fit(inputs, targets, epochs=15, verbose=0)
    assert np.abs(model.predict(inputs, verbose=0) - targets).mean() < 0.5 * np.abs(targets).mean()


@pytest.mark.one_backend
@pytest.mark.parametrize("name", ["mfn", "graph_mfn", "ef_lstm", "lf_lstm", "raven"])
def test_a_recurrent_models_step_is_its_summary_of_the_steps_so_far(name):
    whole, stepping = randomize(small(name, aligned=True, num_outputs=2, movement=True)), small(name, **OPTIONS)
    stepping.set_weights(whole.get_weights())
    inputs = {key: normal(2, 5, width) for key, width in WIDTHS.items()}
    so_far = [whole.predict_on_batch({key: x[:, : t + 1] for key, x in inputs.items()}) for t in range(5)]
    close(stepping.predict_on_batch(inputs), np.stack(so_far, axis=1))


@pytest.mark.one_backend
def test_other_models_and_strides_are_refused():
    for name in SUMMING:
        with pytest.raises(ValueError, match="cannot do 'sequence_regression'"):
            small(name, **OPTIONS)
    with pytest.raises(ValueError, match="need strides=1"):
        small("mfn", **OPTIONS, strides=2)
