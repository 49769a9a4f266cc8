import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.inference.runners import RECORD_AFTER
from tests.helpers import WIDTHS, apart, close, normal, randomize, small, toy_data


@pytest.mark.not_on("tensorflow")
def test_results_come_in_input_order_from_the_current_weights():
    lengths = [30, 2, 3, 2, 31, 1, 2, 3, 2, 29, 3]
    samples = {name: [normal(n, width, seed=row) for row, n in enumerate(lengths)] for name, width in WIDTHS.items()}
    model = small("mfn")
    before = mmf.predict(model, samples, batch_size=2)
    together = mmf.predict(randomize(model), samples, batch_size=2)
    apart(together, before)
    close(together, mmf.predict(model, samples, batch_size=16))
    close(together[4:5], mmf.predict(model, {name: values[4:5] for name, values in samples.items()}))


def test_metrics_cover_the_whole_split_and_the_baseline_comes_from_training():
    inputs = {name: normal(9, 2, width) for name, width in WIDTHS.items()}
    labels = np.array([1, 1, 1, 3, -2, 0, 2, 0.4, -1])
    data = mmf.data.from_arrays(inputs, labels, split=["train"] * 4 + ["test"] * 5)
    model = small("mfn", data)
    scores, predicted = mmf.evaluate(model, data.test, batch_size=2), mmf.predict(model, data.test)[:, 0]
    assert scores["corr"] == pytest.approx(np.corrcoef(predicted, labels[4:])[0, 1], abs=1e-3)
    assert scores["mae"] == pytest.approx(np.abs(predicted - labels[4:]).mean(), abs=1e-5)
    assert scores["baseline_mae"] == pytest.approx(np.abs(1.5 - labels[4:]).mean())
    assert "acc7" not in scores
    assert "acc7" in mmf.evaluate(model, data.test, sentiment=(-9, 9))


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda m: mmf.predict(m, {"words": None}), r"missing \['voice', 'face'\]"),
        (lambda m: mmf.predict(m, {**dict.fromkeys(WIDTHS), "face": normal(9, 4)}), r"list of \[steps, 4\] arrays"),
        (
            lambda m: mmf.predict(m, {**dict.fromkeys(WIDTHS), "face": [normal(9, 2)]}),
            r"'face'.*\[steps, 4\].*\(9, 2\)",
        ),
        (lambda m: mmf.predict(m, toy_data()), "Give a split"),
        (lambda m: mmf.evaluate(m, toy_data().test), "for regression with 1 outputs.*classification with 3"),
        (lambda m: mmf.evaluate("mfn", toy_data().test), "Expected a model"),
    ],
)
def test_bad_input_names_the_cause(run, message):
    with pytest.raises(ValueError, match=message):
        run(small("mfn"))


@pytest.mark.parametrize("name", mmf.zoo.list_models())
@pytest.mark.takes_turns
def test_a_much_repeated_shape_still_reads_new_inputs_and_weights(name, monkeypatch):
    model = small(name)
    for _ in range(RECORD_AFTER + 1):
        mmf.predict(model, {key: [normal(5, width)] for key, width in WIDTHS.items()})
    randomize(model).stem.means[0].assign(np.ones(5))
    other = {key: normal(1, 5, width, seed=1) for key, width in WIDTHS.items()}
    expected = model.predict_on_batch(other)
    monkeypatch.setattr(type(model), "fuse", None)  # so only what was recorded or compiled can answer
    close(mmf.predict(model, {key: list(x) for key, x in other.items()}), expected)
