"""The contract that every registered model keeps."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_mmfusion as mmf
from tests.conftest import MAIN_MODELS
from tests.helpers import BACKEND, WIDTHS, apart, close, gradients, normal, randomize, scatter, toy_data
from tests.helpers import small as tiny

pytestmark = pytest.mark.parametrize("name", [*mmf.zoo.list_models(), "mfn+ctc"])
mostly_shared = pytest.mark.mostly_shared
LENGTHS = {"words": [4, 1, 3], "voice": [9, 6, 2], "face": [2, 5, 7]}
SAMPLES = {key: [normal(n, WIDTHS[key], seed=1) for n in lengths] for key, lengths in LENGTHS.items()}


def small(name, data=WIDTHS, **options):
    """The main models as users get them, and the others tiny."""
    return (
        getattr(mmf.zoo, name)(data, **options)
        if name in ("mult", "mfn", "gramformer")
        else tiny(name, data, **options)
    )


def batch(samples=SAMPLES, steps=12, seed=0):
    """The samples, with NaN before, between and after their steps."""
    inputs = {}
    for key, values in samples.items():
        inputs[key], inputs[f"{key}_mask"] = scatter(values, steps, seed)
    return inputs


def without(samples, key, rows):
    return {**samples, key: [x[:0] if row in rows else x for row, x in enumerate(samples[key])]}


def weight_gradients(model, inputs, training):
    """Of the loss on labels of 1."""
    x = {key: ops.convert_to_tensor(value) for key, value in inputs.items()}
    y = ops.ones((len(next(iter(inputs.values()))), 1))
    return gradients(lambda: model.compute_loss(x, y, model(x, training=training)), [], model.trainable_weights)


def test_padding_and_other_rows_never_change_a_result(name):
    model = randomize(small(name))
    together = mmf.predict(model, batch())
    close(model.predict_on_batch(batch()), together)
    close(model.predict_on_batch(batch(seed=1)), together)
    close(mmf.predict(model, {key: x[0][None] for key, x in SAMPLES.items()})[0], together[0])


@mostly_shared
def test_padding_never_changes_the_result_on_long_streams_with_their_default_strides(name):
    lengths = {"words": [20, 7, 15], "voice": [450, 260, 31], "face": [61, 130, 90]}
    samples = {key: [3 + normal(n, WIDTHS[key]).cumsum(axis=0) for n in lengths[key]] for key in WIDTHS}
    model = randomize(small(name, mmf.data.from_arrays(samples, [0.0, 1.0, 2.0], split=["train"] * 3)))
    assert max(model.strides) > 1
    together = model.predict_on_batch(batch(samples, steps=471))
    close(mmf.predict(model, {key: x[1][None] for key, x in samples.items()})[0], together[1], 2e-4)


@mostly_shared
def test_padding_never_changes_a_strided_result_of_the_plain_form(name):
    model = randomize(small(name, kernel_size={"words": 2, "voice": 4}, strides={"voice": 2, "face": 4}, spread=True))
    together = model.predict_on_batch(batch())
    close(model.predict_on_batch(batch(seed=1)), together)
    close(mmf.predict(model, SAMPLES), together)
    for row in (0, 1):
        close(model.predict_on_batch({key: x[row][None] for key, x in SAMPLES.items()})[0], together[row])


@mostly_shared
def test_very_uneven_padding_never_changes_a_result(name):
    model = randomize(small(name))
    uneven = {**batch(), **batch({"voice": SAMPLES["voice"]}, steps=60)}
    close(model.predict_on_batch(uneven), model.predict_on_batch(batch()))


def test_any_stream_may_be_missing_and_the_others_still_decide(name):
    model = randomize(small(name))
    for missing in WIDTHS:
        samples = without(SAMPLES, missing, [0, 1, 2])
        result = model.predict_on_batch(batch(samples))
        close(model.predict_on_batch(batch(samples, seed=1)), result)
        for other in set(WIDTHS) - {missing}:
            check = apart if other in model.reads else close
            check(model.predict_on_batch(batch({**samples, other: [x + 1 for x in samples[other]]})), result)


@mostly_shared
def test_none_is_a_missing_stream(name):
    model = randomize(small(name))
    expected = model.predict_on_batch(batch(without(SAMPLES, "face", [0, 1, 2])))
    close(mmf.predict(model, {**SAMPLES, "face": None}), expected)


def test_gradients_are_finite_and_reach_every_weight(name):
    samples = without(without(without(SAMPLES, "words", [0, 1]), "voice", [1]), "face", [1])
    model = randomize(small(name, stream_dropout=0.0, task="classification", num_outputs=3))
    found = weight_gradients(model, batch(samples), training=True)
    for weight, gradient in zip(model.trainable_weights, found, strict=True):
        assert np.isfinite(gradient).all(), weight.name
        assert gradient.any(), weight.name


@mostly_shared
@pytest.mark.parametrize("count", [2, 4])
def test_any_number_of_streams_with_batch_and_length_one(name, count):
    widths = {f"sensor {index}": index + 1 for index in range(count)}
    result = mmf.predict(small(name, widths, num_outputs=2), {key: normal(1, 1, w) for key, w in widths.items()})
    assert result.shape == (1, 2)
    assert np.isfinite(result).all()


@mostly_shared
def test_aligned_streams_keep_their_holes(name):
    if name.endswith("+ctc"):
        with pytest.raises(ValueError, match="aligned already"):
            small(name, aligned=True)
        return
    model = randomize(small(name, aligned=True))
    values = {key: normal(1, 6, width) for key, width in WIDTHS.items()}
    masks = {"words": [1, 1, 1, 1, 1, 1], "voice": [0, 1, 0, 0, 1, 0], "face": [1, 0, 1, 1, 0, 0]}

    def inputs(values, masks, left=0):
        result = {}
        for key, x in values.items():
            result[f"{key}_mask"] = np.pad([masks[key]], [(0, 0), (left, 3 - left)]).astype("int32")
            result[key] = np.pad(x, [(0, 0), (left, 3 - left), (0, 0)])
            result[key][result[f"{key}_mask"] == 0] = np.nan
        return result

    expected = model.predict_on_batch(inputs(values, masks))
    close(model.predict_on_batch(inputs(values, masks, left=2)), expected)
    close(mmf.predict(model, inputs(values, masks, left=2)), expected)
    moved = {**values, "voice": values["voice"][:, [1, 0, 2, 4, 3, 5]]}
    if "voice" in model.reads and name not in ("minirocket",):  # whose kernels do not know the time
        apart(model.predict_on_batch(inputs(moved, {**masks, "voice": [1, 0, 0, 1, 0, 0]})), expected)
    with pytest.raises(ValueError, match="same number of steps"):
        model.predict({**values, "face": values["face"][:, :3]})
    with pytest.raises(ValueError, match="share one stride"):
        small(name, aligned=True, strides={"voice": 2})


@mostly_shared
def test_scaling_lives_in_the_model(name):
    def build(factor, offset):
        samples = {key: [x * factor + offset for x in values] for key, values in SAMPLES.items()}
        for x in samples["voice"]:
            x[:, 0] = offset + 0.1
        with_outlier = {key: [*values, 1e6 * values[0]] for key, values in samples.items()}
        data = mmf.data.from_arrays(batch(with_outlier), [0.0, 1.0, 2.0, 3.0], split=["train"] * 3 + ["test"])
        keras.utils.set_random_seed(0)
        return small(name, data), samples

    (plain, samples), (shifted, shifted_samples) = build(1, 0), build(50, 300)
    close(shifted.predict_on_batch(batch(shifted_samples)), plain.predict_on_batch(batch(samples)), 1e-4)
    steps = np.concatenate(shifted_samples["voice"])
    close(shifted.stem.means[1], steps.mean(axis=0))
    close(shifted.stem.scales[1], np.array([1, *steps.std(axis=0)[1:]]))

    results = []
    for value in (steps[:, 1].mean(), np.nan, -np.inf):
        shifted_samples["voice"][0][2, 1] = value
        results.append(shifted.predict_on_batch(batch(shifted_samples)))
    close(np.stack(results[1:]), np.stack(results[:1] * 2), 1e-4)


@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
@pytest.mark.takes_turns
def test_plain_fit_learns_each_task(name, task):
    data = toy_data(task, count=208)
    model = small(name, data, learning_rate=0.01 if name in ("mult", "gramformer") else 0.02)
    model.fit(data.train.batches(64, shuffle=False), epochs=20, verbose=0)
    scores = mmf.evaluate(model, data.test)
    if task == "regression":
        assert scores["mae"] < 0.5 * scores["baseline_mae"]
    else:
        assert scores["accuracy"] > 0.85 > scores["baseline_accuracy"]


def test_a_saved_file_gives_the_same_outputs(name, tmp_path):
    model = randomize(small(name))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True, compile=False)
    if BACKEND == "tensorflow" and name not in MAIN_MODELS:  # test_saved_formats.py compiles these
        close(loaded(batch(seed=1)), model(batch()))
    else:
        close(loaded.predict_on_batch(batch(seed=1)), model.predict_on_batch(batch()))


@mostly_shared
def test_a_saved_model_loads_whole_and_the_same_seed_gives_the_same_run(name, tmp_path):
    data = toy_data()

    def run():
        keras.utils.set_random_seed(3)
        model = small(name, data, strides={"voice": 2})
        model.fit(data.train.batches(16), epochs=2, verbose=0)
        return model

    model = run()
    for first, second in zip(model.get_weights(), run().get_weights(), strict=True):
        close(first, second, 1e-6)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True)
    assert loaded.get_config() == model.get_config()
    assert int(loaded.optimizer.iterations.numpy()) == 4
    close(loaded.predict_on_batch(batch()), model.predict_on_batch(batch()))
    lines = []
    loaded.summary(print_fn=lambda line, **_: lines.append(line))
    assert "unbuilt" not in "".join(lines)


@mostly_shared
@pytest.mark.parametrize(
    "policy",
    [
        pytest.param("mixed_bfloat16", marks=pytest.mark.not_on("tensorflow")),
        pytest.param("mixed_float16", marks=pytest.mark.not_on("jax")),
    ],
)
def test_mixed_precision(name, policy):
    data = toy_data()
    full, mixed = small(name, data), small(name, data, dtype=policy)
    mixed.set_weights(full.get_weights())
    inputs = batch(without(SAMPLES, "voice", [1]))
    result = mixed.predict_on_batch(inputs)
    assert result.dtype == "float32"
    close(result, full.predict_on_batch(inputs), 0.05)
    close(mmf.predict(mixed, inputs), result, 0.05)
    assert np.isfinite(mixed.train_on_batch(inputs, np.array([0, 1, 2]))[0])
    assert all(np.isfinite(weight).all() for weight in mixed.get_weights())


@mostly_shared
def test_without_its_top_it_is_a_layer_of_a_larger_model(name):
    fusion = small(name, include_top=False)
    entries = {key: keras.Input((None, width)) for key, width in WIDTHS.items()}
    model = keras.Model(entries, keras.layers.Dense(2)(fusion(entries)))
    inputs = {key: normal(2, 5, width) for key, width in WIDTHS.items()}
    assert model.predict_on_batch(inputs).shape == (2, 2)
    assert mmf.predict(fusion, inputs).shape == (2, fusion.fused_width)


@mostly_shared
def test_bad_input_names_the_stream_and_leaves_the_model_whole(name, tmp_path):
    model = small(name, task="classification", num_outputs=3)
    good, labels = batch(), np.array([0, 1, 2])
    expected = model.predict(good, verbose=0)
    wide = {**good, "voice": normal(3, 12, 9)}
    cases = [
        (wide, r"'voice' must have shape \[batch, steps, 3\], but has \(3, 12, 9\)"),
        ({**good, "voice": normal(3, 3)}, r"'voice' must have shape"),
        ({**good, "smell": good["voice"]}, r"unknown \['smell'\].*expected \['words', 'voice', 'face'\]"),
        ({key: x for key, x in good.items() if key != "face"}, r"missing \['face'\]"),
        ({**good, "face_mask": np.ones((3, 4))}, r"'face_mask' must have shape \(3, 12\)"),
        (list(good.values()), "must be a dict"),
    ]
    for inputs, message in cases:
        for run in (model.predict, model.predict_on_batch):
            with pytest.raises(ValueError, match=message):
                run(inputs)
        for run in (model.fit, model.evaluate, model.train_on_batch):
            with pytest.raises(ValueError, match=message):
                run(inputs, labels)
    with pytest.raises(ValueError, match="label 3 of sample 2 is out of range"):
        model.fit(good, labels + 1)
    with pytest.raises(ValueError, match="'voice' must have shape"):
        model.predict(((wide,) for _ in range(2)), verbose=0)
    close(model.predict(good, verbose=0), expected)
    with pytest.raises(Exception, match=r"'voice' must have shape|yielded an element of shape"):
        model.predict(((x,) for x in [good, good, good, wide]), verbose=0)
    close(model.predict(good, verbose=0), expected)
    model.save(tmp_path / "model.keras")
