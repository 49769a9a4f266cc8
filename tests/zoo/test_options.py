"""The papers' ablations, and the builders' own checks."""

import keras
import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.zoo import memory
from keras_mmfusion.zoo.models.mult import length_classes
from tests.helpers import WIDTHS, apart, close, normal, randomize, small, to_numpy, toy_data
from tests.zoo.test_contract import SAMPLES, batch, weight_gradients, without


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mult", {"targets": ["voice"], "source_level": "intermediate", "pooling": "mean"}),
        ("mult", {"targets": ["words", "face"], "causal": True, "pooling": "last", "attention_dropout": 0.1}),
        ("mfn", {"delta": False, "gates_see_memory": False, "width": {"words": 6, "voice": 2, "face": 3}}),
        ("mfn", {"memory": False}),
        ("gramformer", {"query": "face", "beta": 0.0, "pooling": "last"}),
        ("gramformer", {"method": "det", "pooling": "mean", "conv_padding": "valid", "kernel_size": 2}),
    ],
)
@pytest.mark.one_backend
def test_an_ablation_ignores_padding_trains_every_weight_and_saves(name, options, tmp_path):
    model = randomize(small(name, stream_dropout=0.0, task="classification", num_outputs=3, **options))
    samples = without(SAMPLES, "face", [1])
    inputs = {**batch(samples), **batch({"voice": samples["voice"]}, steps=40)}
    model.save(tmp_path / "model.keras")
    alone = mmf.predict(keras.saving.load_model(tmp_path / "model.keras"), {k: x[0][None] for k, x in samples.items()})
    close(model.predict_on_batch(inputs)[:1], alone, 1e-4)
    assert all(np.isfinite(g).all() and g.any() for g in weight_gradients(model, inputs, training=True))


@pytest.mark.parametrize(
    ("name", "options"), [("mult", {"causal": True}), ("gramformer", {"beta": 0.0}), ("gramformer", {"query": "face"})]
)
@pytest.mark.one_backend
def test_an_option_without_weights_of_its_own_changes_the_result(name, options):
    plain, changed = randomize(small(name)), small(name, **options)
    changed.set_weights(plain.get_weights())
    apart(mmf.predict(changed, SAMPLES), mmf.predict(plain, SAMPLES))


def test_the_authors_mult_has_their_number_of_parameters():
    model = mmf.zoo.mult(width=30, num_heads=5, depth=5, kernel_size=1, plain=True)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 1_073_731


def test_streams_of_very_different_lengths_run_apart():
    assert length_classes([12, 49, 59]) == [[1, 2], [0]]
    assert length_classes([2, 9, 13]) == [[0, 1, 2]]


@pytest.mark.one_backend
def test_spread_shows_a_vibration_that_the_stride_averages_away():
    still = {name: np.zeros((1, 8, width), "float32") for name, width in WIDTHS.items()}
    shaking = {**still, "voice": still["voice"] + np.tile([1, -1], 4)[:, None]}
    for spread, check in ((False, close), (True, apart)):
        model = randomize(small("mfn", plain=True, strides=4, spread=spread))
        check(model(shaking), model(still))


@pytest.mark.one_backend
def test_balance_scales_wide_streams_down_and_leaves_encoder_features_bare():
    widths = {"narrow": 64, "wide": 128, "learned": 512}
    inputs = {name: normal(2, 3, width) for name, width in widths.items()}
    stem = small("mfn", widths, balance=True, movement=True, stream_dropout=0, offset_noise=0.4).stem
    assert stem.widths == [128, 256, 512]
    for (name, width), stream in zip(widths.items(), stem.prepare(inputs, training=False).streams, strict=True):
        close(stream.values[..., :width], inputs[name] * 64 / width)
    stem.fitted.assign([1.0])
    _, wide, learned = stem.prepare(inputs, training=True).streams
    apart(wide.values[..., :128], inputs["wide"] / 2)
    close(learned.values, inputs["learned"] / 8)


def test_stream_dropout_never_hides_all_that_a_sample_has():
    stem = small("mfn", stream_dropout=0.5).stem
    inputs = {key: normal(400, 2, width) for key, width in WIDTHS.items()}
    inputs["face_mask"] = np.zeros((400, 2), "int32")
    present = np.stack([to_numpy(stream.mask)[:, 0] for stream in stem.prepare(inputs, training=True).streams])
    assert present.any(axis=0).all()
    assert not present[2].any()
    assert present[0].mean() == pytest.approx(0.75, abs=0.06)


def test_offsets_are_added_only_when_asked_for_and_in_known_units():
    inputs = {key: normal(4, 2, width) for key, width in WIDTHS.items()}

    def prepared(*data, **options):
        model = small("mfn", *data, stream_dropout=0.0, augment=False, **options)
        return [model.stem.prepare(inputs, training).streams[0].values for training in (True, False)]

    apart(*prepared(toy_data(), offset_noise=0.4))
    close(*prepared(toy_data()))
    close(*prepared(class_names="xy", offset_noise=0.4))


def test_a_stride_does_not_step_over_a_sparse_aligned_stream():
    inputs = {key: normal(1, 6, width) for key, width in WIDTHS.items()}
    stem = small("mult", aligned=True, strides=2, kernel_size=3).stem
    streams = stem.prepare({**inputs, "face_mask": np.array([[0, 1, 0, 0, 0, 1]])}, training=False).streams
    assert to_numpy(streams[2].mask).tolist() == [[1, 0, 1]]


def test_training_that_cannot_fit_is_refused_with_settings_that_do(monkeypatch):
    monkeypatch.setattr(memory, "device_memory", lambda: 8 * 2**30)
    inputs = {key: np.zeros((32, 3000, width), "float32") for key, width in WIDTHS.items()}
    model = small("mult")
    model.plan_batch(32, dict.fromkeys(WIDTHS, 3000))  # in parts, it fits
    model.compile("adam", "mse")
    with pytest.raises(ValueError, match=r"needs about \d+ GiB.*strides=\{'words': 8,.*batch_size=1 with"):
        model.fit(inputs, np.zeros(32))
    small("mult", strides=8).check_memory(32, dict.fromkeys(WIDTHS, 3000))
    model.check_memory(1, dict.fromkeys(WIDTHS, 3000))


@pytest.mark.one_backend
def test_a_mult_of_many_streams_is_refused_for_a_model_that_takes_them():
    widths = {f"sensor {index}": 2 for index in range(20)}
    with pytest.raises(ValueError, match="Use GRAMformer"):
        mmf.zoo.mult(widths)
    assert mmf.zoo.gramformer(widths).count_params() < 1e6
    assert mmf.zoo.mult(widths, targets=["sensor 0"]).count_params() < 3e6


@pytest.mark.one_backend
def test_the_memory_check_counts_weights_against_a_containers_limit(monkeypatch, tmp_path):
    model, (unlimited, limit) = small("mfn"), (tmp_path / "a", tmp_path / "b")
    unlimited.write_text("max\n")
    limit.write_text(f"{16 * model.count_params()}\n")
    monkeypatch.setattr(memory, "_LIMIT_FILES", (unlimited, limit, tmp_path / "absent"))
    with pytest.raises(ValueError, match="weights needs about"):
        model.check_memory(1, dict.fromkeys(WIDTHS, 1))


@pytest.mark.thorough("jax")
def test_accumulated_gradients_equal_one_large_batch():
    quiet = {"dropout": 0.0, "stream_dropout": 0.0, "augment": False}
    whole, halves = small("mfn", **quiet), small("mfn", gradient_accumulation_steps=2, **quiet)
    halves.set_weights(whole.get_weights())
    inputs, labels = {key: normal(8, 3, width) for key, width in WIDTHS.items()}, normal(8, 1)
    whole.fit(inputs, labels, batch_size=8, verbose=0)
    halves.fit(inputs, labels, batch_size=4, verbose=0)
    for first, second in zip(whole.get_weights(), halves.get_weights(), strict=True):
        close(first, second, 1e-4)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: mmf.zoo.mult(width=30, num_heads=4), r"\(4\) must divide the width \(30\)"),
        (lambda: mmf.zoo.gramformer(width=8, num_heads=4), "2 sources need a head width of at least 3"),
        (lambda: mmf.zoo.gramformer(query="smell"), r"`query` must be one of \['text', 'audio', 'vision'\]"),
        (lambda: mmf.zoo.mult(targets=["smell"]), "`targets` must be one of"),
        (lambda: mmf.zoo.mult(strides={"smell": 2}), "a key of strides"),
        (lambda: mmf.zoo.mult({"text": 300}), "two or more streams"),
        (lambda: mmf.zoo.mfn(num_heads=4), r"no option \['num_heads'\].*'memory_units'"),
        (lambda: mmf.zoo.mfn({"a": 3, "a_mask": 1}), "does not end in '_mask'"),
        (lambda: mmf.zoo.mfn(task="classification"), "at least two classes"),
        (lambda: mmf.zoo.mfn(toy_data(), num_outputs=5), "the data's is 3"),
        (lambda: mmf.zoo.mfn(plain=False, movement=True), "`movement` belongs to the plain form"),
        (lambda: mmf.zoo.mfn(plain=True, augment=True), "the plain form does not have"),
        (lambda: mmf.zoo.mfn(dropout=1), "`dropout` must be at least 0 and below 1"),
        (lambda: small("mfn").fit(toy_data().train), r"data.train.batches\(32\)"),
        (lambda: small("mfn", class_names="xyz").fit(toy_data().train.batches()), "The model's classes are"),
    ],
)
def test_a_bad_option_names_the_cause(run, message):
    with pytest.raises(ValueError, match=message):
        run()
