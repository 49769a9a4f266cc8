"""Users' Keras models in front of zoo models. KerasHub's own are tested in tests/hub."""

import json

import keras
import numpy as np
import pytest
from keras import layers

import keras_mmfusion as mmf
from keras_mmfusion.training.run_folder import RunFolder
from keras_mmfusion.zoo.encoders.optimizer import FineTuningAdam
from tests.helpers import BACKEND, apart, close, normal, randomize, scatter, small, small_options

WORDS = 12
STREAMS = {"text": 1, "voice": 3}
TINY = {**small_options("lmf"), "batch_size": 16, "verbose": 0}
pytestmark = pytest.mark.filterwarnings("error:Gradients do not exist", "error:.*does not support masking")


@keras.saving.register_keras_serializable(package="tests")
class Backbone(keras.Model):
    """Has BERT's inputs and outputs. As in KerasHub, its config says nothing of its layers."""

    vocabulary_size, max_sequence_length = WORDS, 9

    def __init__(self, **kwargs):
        names = ("token_ids", "padding_mask", "segment_ids")
        inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in names}
        x = layers.Embedding(WORDS, 8)(inputs["token_ids"]) + layers.Embedding(2, 8)(inputs["segment_ids"])
        x = layers.Dropout(0.1)(layers.LayerNormalization()(x))
        x += layers.MultiHeadAttention(2, 4, name="attention")(x, x, attention_mask=inputs["padding_mask"][:, None])
        super().__init__(inputs, {"pooled_output": layers.Dense(8)(x[:, 0]), "sequence_output": x}, **kwargs)

    def enable_lora(self):
        for layer in self.layers:
            layer.trainable = False
        query = self.get_layer("attention").query_dense
        query.enable_lora(2)
        query.lora_kernel_a.trainable = query.lora_kernel_b.trainable = True
        return self

    def get_config(self):
        return {}

    @classmethod
    def from_config(cls, config):
        return cls()


class Subclassed(keras.Model):
    """Is not registered, and is not built until it is called."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.table = layers.Embedding(WORDS, 4)

    def call(self, ids):
        return self.table(ids)


def frozen(model):
    model.trainable = False
    return model


def sentences(count=32, **options):
    """The words tell the class, and the voice is noise."""
    random = np.random.default_rng(0)
    classes = np.arange(count) % 2
    inputs = {
        "text": [1 + 5 * c + random.integers(5, size=(3 + row % 3, 1)) for row, c in enumerate(classes)],
        "voice": [random.normal(size=(3 + row % 3, 3)) for row in range(count)],
    }
    split = ["train"] * (count - 16) + ["valid"] * 8 + ["test"] * 8
    return mmf.data.from_arrays(inputs, classes, split=split, **options)


def batch():
    """The second sample has no text."""
    ids, mask = np.array([[3, 4, 5, 6], [0] * 4]), np.array([[1] * 4, [0] * 4])
    return {"text": ids, "text_mask": mask, "voice": normal(2, 4, 3)}


def values(model):
    return [weight.numpy() for weight in model.weights]


def changes(model, before):
    return np.array([np.abs(new - old).max() for new, old in zip(values(model), before, strict=True)])


@pytest.mark.one_backend
@pytest.mark.parametrize("name", [name for name in mmf.zoo.list_models() if name != "minirocket"])
def test_every_model_trains_its_encoder_with_a_stream_missing(name):
    backbone = Backbone()
    model, before = small(name, STREAMS, encoders={"text": backbone}, stream_dropout=0.0), values(backbone)
    assert np.isfinite(model.train_on_batch(batch(), np.array([1.0, -1.0])))
    assert 0 < changes(backbone, before).max() < 1e-4
    assert all(np.isfinite(value).all() for value in values(model))


KINDS = {
    "backbone": (1, Backbone),
    "subclassed": (1, Subclassed),
    "recurrent": (1, lambda: [layers.Embedding(WORDS, 4, mask_zero=True), layers.Bidirectional(layers.GRU(2))]),
    "convolutions": (2, lambda: [layers.Dense(4), layers.Conv1D(4, 3, padding="same"), layers.Conv1D(4, 2)]),
    "strided": (1, lambda: [keras.Input((None, 1)), layers.Conv1D(4, 3, strides=2, padding="same")]),
    "fixed length": (2, lambda: [keras.Input((6, 2)), layers.Flatten(), layers.Dense(4)]),
    "vectors": (2, lambda: [keras.Input((2,)), layers.Dense(4)]),
    "images": (4, lambda: [keras.Input((2, 2, 1)), layers.Conv2D(4, 2, padding="same")]),
}


@pytest.mark.parametrize(
    "kind", [kind if kind == "backbone" else pytest.param(kind, marks=pytest.mark.one_backend) for kind in KINDS]
)
def test_padding_and_other_rows_change_nothing(kind):
    width, make = KINDS[kind]
    encoder = keras.Sequential(made) if isinstance(made := make(), list) else made
    model = randomize(small("lmf", {**STREAMS, "text": width}, encoders={"text": encoder}))
    text = [np.random.default_rng(0).integers(1, WORDS, (steps, width)) for steps in (5, 2, 0)]
    padded, mask = scatter(text, 11)  # beyond the backbone's limit
    together = model.predict_on_batch({"text": padded, "text_mask": mask, "voice": np.ones((3, 2, 3))})
    close(model.predict_on_batch({"text": text[0][None], "voice": np.ones((1, 2, 3))}), together[:1])
    close(mmf.predict(model, {"text": text[1:], "voice": np.ones((2, 2, 3))}), together[1:])
    apart(together[0], together[2])


@pytest.mark.one_backend
def test_the_encoder_gets_its_input_unscaled_and_its_output_is_scaled():
    data, backbone = sentences(aligned=True), Backbone()
    model = small("mult", data, encoders={"text": backbone}, movement=False, kernel_size=1)
    ids, holes = np.array([[3, 99, 4, 5]]), np.array([[1, 0, 1, 1]])
    text, _ = model.prepare({"text": ids, "text_mask": holes, "voice": normal(1, 4, 3)}, False).streams
    plain = {"token_ids": ids[:, [0, 2, 3]], "padding_mask": np.ones((1, 3)), "segment_ids": np.zeros((1, 3))}
    expected = (backbone(plain)["sequence_output"] - model.stem.means[0].value) / model.stem.scales[0].value
    close(keras.ops.take(text.values, [0, 2, 3], axis=1), expected)
    text, _ = model.prepare(data.train.batches(16)[0][0], False).streams
    close(keras.ops.sum(text.values, (0, 1)), np.zeros(8), 1e-3)


def test_each_part_has_its_own_learning_rate():
    """Adam's first step moves a weight by its learning rate."""
    whole, adapted = Backbone(), Backbone().enable_lora()
    model = small("lmf", {"text": 1, "title": 1}, encoders={"text": whole, "title": adapted}, stream_dropout=0.0)
    before = [values(each) for each in (whole, adapted, model.head)]
    model.train_on_batch({"text": batch()["text"], "title": batch()["text"]}, np.array([1.0, -1.0]))
    steps = [changes(each, old) for each, old in zip((whole, adapted, model.head), before, strict=True)]
    np.testing.assert_allclose([step.max() for step in steps], [3e-5, 4e-4, 2e-3], rtol=0.03)
    assert np.count_nonzero(steps[1]) == 1


@pytest.mark.one_backend
def test_the_optimizer_is_adam():
    results = []
    for optimizer in (FineTuningAdam(0.1), keras.optimizers.Adam(0.1)):
        results.append(keras.Variable(normal(5)))
        for step in range(4):
            optimizer.apply([keras.ops.convert_to_tensor(normal(5, seed=step))], results[-1:])
    close(*results)


@pytest.mark.skipif(BACKEND != "torch", reason="only torch keeps gradients from step to step")
def test_weights_with_the_same_path_get_fresh_gradients():
    encoders = {name: Backbone().enable_lora() for name in ("text", "title")}
    model = small("lmf", dict.fromkeys(encoders, 1), encoders=encoders)
    assert {id(weight.value) for weight in model.weights} <= set(map(id, model.parameters()))


@pytest.mark.one_backend
def test_a_frozen_encoder_has_no_dropout_and_stays_frozen_when_saved(tmp_path):
    backbone = frozen(Backbone())
    model = small("lmf", {"text": 1, "title": 1}, encoders={"text": backbone, "title": backbone}, stream_dropout=0.0)
    inputs = {"text": batch()["text"], "title": batch()["text"]}
    close(model.prepare(inputs, True).streams[0].values, model.prepare(inputs, False).streams[0].values)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    close(loaded(inputs), model(inputs))
    assert loaded.backbones["text"] is loaded.backbones["title"]
    loaded.fit(inputs, np.ones(2), verbose=0)
    assert not changes(loaded.backbones["text"], values(backbone)).any()


@pytest.mark.one_backend
def test_lora_is_saved_and_can_be_trained_further(tmp_path):
    options = {"encoder_learning_rate": 1e-2, "stream_dropout": 0.0}
    model = randomize(small("lmf", STREAMS, encoders={"text": Backbone().enable_lora()}, **options))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True)
    close(loaded.predict_on_batch(batch()), model.predict_on_batch(batch()))
    assert [weight.name for weight in loaded.backbones["text"].trainable_weights] == ["lora_kernel_a", "lora_kernel_b"]
    loaded.fit(batch(), np.ones(2), verbose=0)
    assert np.abs(loaded.backbones["text"].trainable_weights[1].numpy()).max() == pytest.approx(1e-2, rel=0.1)


@pytest.mark.one_backend
def test_train_learns_on_a_copy():
    data, backbone = sentences(), Backbone()
    before = values(backbone)
    rates = {"learning_rate": 2e-2, "encoder_learning_rate": 1e-2, "stream_dropout": 0.0}
    model = mmf.train("lmf", data, encoders={"text": backbone}, epochs=20, plain=True, **rates, **TINY)
    assert mmf.evaluate(model, data.test)["accuracy"] == 1
    assert not changes(backbone, before).any()
    assert changes(model.backbones["text"], before).max() > 1e-2


@pytest.mark.one_backend
@pytest.mark.parametrize("make", [Subclassed, lambda: keras.layers.Embedding(WORDS, 4)], ids=["model", "layer"])
def test_an_encoder_that_is_not_built_gives_the_same_run_twice(make):
    data, encoders = sentences(), {"text": make()}
    first, second = (mmf.train("lmf", data, encoders=encoders, epochs=1, **TINY) for _ in range(2))
    assert not changes(first, values(second)).any()


@pytest.mark.one_backend
def test_a_run_resumes_exactly_and_refuses_another_encoder(tmp_path, monkeypatch):
    data, weights = sentences(), values(Backbone())

    def train(encoder=None, **options):
        if encoder is None:  # as a script that is run again makes it: with other names, and another start for LoRA
            encoder = Backbone()
            encoder.set_weights(weights)
            encoder.enable_lora()
        return mmf.train("lmf", data, encoders={"text": encoder}, **TINY, **options)

    def save_and_stop(folder, history, groups):
        save(folder, history, groups)
        assert not any(array.shape == (WORDS, 8) for group in groups for array in group), "frozen weights are left out"
        raise KeyboardInterrupt

    expected, save = train(), RunFolder.save_checkpoint
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "save_checkpoint", save_and_stop)
        train(directory=tmp_path)
    assert not changes(train(directory=tmp_path), values(expected)).any()
    settings = json.loads((tmp_path / "run.json").read_text())["settings"]
    assert (settings["epochs"], settings["encoders"]["text"]["trained_parameters"]) == (4, 40)
    with pytest.raises(FileExistsError, match="differs in encoders"):
        train(Backbone().enable_lora(), directory=tmp_path)


@pytest.mark.one_backend
def test_tune_and_compare():
    data, encoders = sentences(), {"text": Backbone()}
    options = {**TINY, "epochs": 1, "encoders": encoders}
    space = {"encoder_learning_rate": [1e-3, 1e-2]}
    search = mmf.tune("lmf", data, max_trials=1, space=space, **options)
    assert search.best_options["encoder_learning_rate"] == 1e-3
    apart(search.best_model.backbones["text"].weights[0], encoders["text"].weights[0])
    with pytest.raises(ValueError, match="cannot be searched"):
        mmf.tune("lmf", data, space={"encoders": [encoders]})

    options = {"encoders": encoders, "encoder_learning_rate": 1e-3, **small_options("single_stream")}
    comparison = mmf.compare(data, "single_stream", seeds=1, epochs=1, verbose=0, **options)
    sizes = {row["stream"]: row["parameters"] for row in comparison.rows}
    assert sizes["voice"] == small("single_stream", data, stream="voice").count_params() != sizes["text"]


@pytest.mark.one_backend
def test_a_model_without_encoders_says_nothing_of_them():
    model = small("lmf")
    assert "encoders" not in model.get_config()
    assert "FineTuning" not in type(model.optimizer).__name__


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("ids", "message"),
    [([1, WORDS], "ids from 0 to 11.*has 12"), ([-1], "has -1"), ([0.5], "has 0.5"), ([1] * 10, "at most 9 steps")],
)
def test_wrong_token_ids_are_refused(ids, message):
    model = small("lmf", STREAMS, encoders={"text": Backbone()})
    inputs = {"text": np.reshape(ids, (1, -1, 1)), "voice": normal(1, 2, 3)}
    split = mmf.data.from_arrays(inputs, [0.5], split=["train"]).train
    for run in (model.predict, lambda x: mmf.predict(model, x), lambda x: model.fit(split.batches(1))):
        with pytest.raises(ValueError, match=message):
            run(inputs)


def unmasked_attention():
    x = layers.Embedding(WORDS, 4)(ids := keras.Input((None,), dtype="int32"))
    return keras.Model(ids, layers.MultiHeadAttention(1, 4)(x, x))


def two_inputs():
    inputs = [keras.Input((None, 3), name=name) for name in ("left", "right")]
    return keras.Model(inputs, inputs[0] + inputs[1])


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"encoders": Backbone()}, "must be a dict"),
        (lambda: {"encoders": {"words": Backbone()}}, r"one of \['text', 'voice'\]"),
        (lambda: {"encoders": {"text": "bert"}}, "must be a Keras model, but is a str"),
        (lambda: {"encoders": {"voice": Backbone()}}, "takes token ids.*3 wide"),
        (lambda: {"encoders": {"voice": two_inputs()}}, r"one input.*\['left', 'right'\]"),
        (lambda: {"encoders": {"text": unmasked_attention()}}, "depends on the amount of padding"),
        (lambda: {"encoders": {"text": Backbone()}, "encoder_learning_rate": 0}, "must be a positive number"),
        (lambda: {"encoder_learning_rate": 1e-5}, "only with `encoders`"),
    ],
)
def test_mistakes_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        mmf.train("lmf", sentences(), **TINY, **options())


@pytest.mark.one_backend
def test_a_preset_leaves_an_encoder_alone_and_drops_the_recipe_that_it_replaces():
    backbone = Backbone()
    before = backbone.get_weights()
    with pytest.warns(UserWarning, match="kept: .*input of audio.*to be trained: .*input of text"):
        model = mmf.zoo.mfn(weights="mosi", encoders={"text": backbone})
    assert (model.spec.streams["text"], model.spec.extractors) == (1, {})
    for ours, theirs in zip(backbone.get_weights(), before, strict=True):
        close(ours, theirs, 0)
    assert np.isfinite(mmf.predict(model, {"text": [np.array([[3], [5]])], "timing": None, "audio": None})).all()


@pytest.mark.skipif(BACKEND != "tensorflow", reason="lookup tables are TensorFlow's")
def test_an_encoder_with_a_lookup_table_trains_predicts_and_saves(tmp_path):
    lookup = layers.IntegerLookup(mask_token=0)
    lookup.adapt(np.array([100, 200, 200]))
    encoder = keras.Sequential([keras.Input((None,), dtype="int64"), lookup, layers.Embedding(4, 4, mask_zero=True)])
    classes = np.arange(12) % 2
    inputs = {"text": np.tile(100.0 + 100 * classes[:, None, None], (1, 3, 1)), "voice": np.zeros((12, 3, 3))}
    data = mmf.data.from_arrays(inputs, classes, split=["train"] * 8 + ["valid"] * 4)
    model = mmf.train("lmf", data, encoders={"text": encoder}, epochs=1, directory=tmp_path, **TINY)
    predicted = mmf.predict(model, inputs)
    close(predicted, model.predict(inputs, verbose=0))
    apart(predicted[0], predicted[1])  # so the copy that was trained has the vocabulary
    close(mmf.predict(keras.saving.load_model(tmp_path / "model.keras"), inputs), predicted)
