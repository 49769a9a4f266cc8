"""A plain Keras model in the verbs."""

import json

import keras
import numpy as np
import pytest
from keras import layers

import keras_mmfusion as mmf
from mmfusion_cli.main import main
from tests.helpers import WIDTHS, apart, close, normal, python, toy_data
from tests.workflows import networks
from tests.workflows.networks import SubclassedNetwork, functional
from tests.workflows.pooled import PRELUDE
from tests.workflows.test_train_options import Killer

once = pytest.mark.one_backend
QUICK = {"epochs": 6, "batch_size": 16, "learning_rate": 0.05, "verbose": 0}


def even_data(labels=None, steps=6):
    classes = np.arange(48) % 2
    inputs = {"a": normal(48, steps, 2) + 2 * classes[:, None, None]}
    split = ["train"] * 32 + ["valid"] * 8 + ["test"] * 8
    return mmf.data.from_arrays(inputs, classes if labels is None else labels(classes), split=split)


def test_a_function_trains_and_keeps_the_contract(tmp_path):
    data = toy_data()
    model = mmf.train(functional, data, width=4, directory=tmp_path, **QUICK)
    assert mmf.evaluate(model, data.test)["accuracy"] == 1
    assert model.network.layers[-1].kernel.shape == (4, 3)
    together = mmf.predict(model, data.test)
    close(mmf.predict(model, data.test.select(np.arange(1))), together[:1], 1e-4)
    close(keras.saving.load_model(tmp_path / "model.keras").predict(data.test.batches(), verbose=0), together, 1e-4)
    with pytest.warns(UserWarning, match="words: missing"):
        assert np.isfinite(mmf.predict(model, {"words": None, "voice": [normal(2, 3)], "face": None})).all()
    with pytest.raises(ValueError, match="trained or chosen on"):
        mmf.evaluate(model, data.train.select(np.arange(4), "test"))


@once
def test_an_instance_is_copied_with_its_weights_and_frozen_layers():
    data = toy_data()
    network = functional(data, activation=None)
    frozen = next(index for index, layer in enumerate(network.layers) if layer.weights)
    network.layers[frozen].trainable = False
    before = network.get_weights()
    model = mmf.train(network, data, **QUICK)
    assert all(map(np.array_equal, before, network.get_weights()))
    close(model.network.layers[frozen].kernel, network.layers[frozen].kernel)
    apart(model.network.layers[-1].kernel, network.layers[-1].kernel)
    close(mmf.predict(model, data.test).sum(axis=1), np.ones(8))


@once
def test_a_run_resumes_with_a_model_that_is_built_anew_and_refuses_another(tmp_path):
    data = toy_data()
    with pytest.raises(KeyboardInterrupt):
        mmf.train(functional, data, directory=tmp_path, callbacks=[Killer(2)], **QUICK)
    resumed = mmf.train(functional, data, directory=tmp_path, **QUICK)
    close(mmf.predict(resumed, data.test), mmf.predict(mmf.train(functional, data, **QUICK), data.test))
    with pytest.raises(FileExistsError, match="differs in network"):
        mmf.train(functional, data, directory=tmp_path, width=4, **QUICK)
    assert mmf.train(functional, data, weights=tmp_path, epochs=1, verbose=0).transfer.personal


@once
def test_a_subclassed_regression_is_scaled_and_gets_streams_of_one_length(tmp_path):
    data = toy_data("regression")
    options = {**QUICK, "epochs": 15, "directory": tmp_path}
    model = mmf.train(SubclassedNetwork(2), data, **options)
    scores = mmf.evaluate(model, data.test)
    assert scores["mae"] < 0.6 * scores["baseline_mae"]
    close(mmf.predict(mmf.train(SubclassedNetwork(2), data, **options), data.test), mmf.predict(model, data.test))


@pytest.mark.parametrize("make", [functional, pytest.param(lambda data: SubclassedNetwork(), marks=once)])
def test_a_model_that_its_own_fit_trained_gives_its_own_outputs(make, tmp_path):
    data = mmf.data.from_arrays({name: 3 + normal(30, 5, width) for name, width in WIDTHS.items()}, [0, 1, 2] * 10)
    network, (inputs, labels) = make(data), data.test.batches(99)[0]
    logits = isinstance(network, SubclassedNetwork)
    inputs = inputs if logits else {name: inputs[name] for name in WIDTHS}
    network.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=logits))
    network.fit(inputs, labels, verbose=0)
    own = keras.ops.softmax(network(inputs)) if logits else network(inputs)
    close(mmf.predict(network, inputs), own)
    close(mmf.predict(network, data.test), own)
    assert mmf.evaluate(network, data.test)["accuracy"] == np.mean(keras.ops.convert_to_numpy(own).argmax(1) == labels)
    network.save(tmp_path / "mine.keras")
    assert len(
        keras.saving.load_model(tmp_path / "mine.keras", {"SubclassedNetwork": SubclassedNetwork}).weights
    ) == len(network.weights)


@once
def test_a_subclassed_model_with_no_config_keeps_its_arguments(tmp_path):
    class Bare(keras.Model):
        def __init__(self, width=4):
            super().__init__()
            self.blocks = [layers.Dense(width), layers.Dense(width)]
            self.gain = self.add_weight((), "ones")
            self.out = layers.Dense(2)

        def call(self, inputs):
            return self.out(self.gain * self.blocks[1](self.blocks[0](keras.ops.mean(inputs["a"], axis=1))))

    data, network = even_data(), Bare(7)
    network({"a": normal(1, 6, 2)})
    model = mmf.train(network, data, epochs=1, learning_rate=1e-9, verbose=0)
    for ours, theirs in zip(model.network.weights, network.weights, strict=True):
        assert ours is not theirs
        close(ours, theirs)
    with pytest.raises(ValueError, match="until it has a `get_config`"):
        mmf.train(network, data, directory=tmp_path)
    assert mmf.evaluate(mmf.train(Bare(), data, directory=tmp_path, **QUICK), data.test)["accuracy"] == 1


@once
def test_one_sigmoid_serves_two_classes_and_bounds_a_regression():
    def build():
        return keras.Sequential([keras.Input((6, 2)), layers.Flatten(), layers.Dense(1, "sigmoid")])

    data = even_data()
    model = mmf.train(build, data, **QUICK)
    assert mmf.evaluate(model, data.test)["accuracy"] == 1
    with pytest.raises(ValueError, match="takes 6 steps of 'a', but a sample has 7"):
        mmf.predict(model, {"a": normal(1, 7, 2)})
    shares = even_data(lambda classes: 0.1 + 0.8 * classes)
    assert mmf.evaluate(mmf.train(build, shares, **QUICK), shares.test)["mae"] < 0.2


@once
def test_a_model_that_sees_padding_is_warned_of_and_a_lambda_is_not_saved(tmp_path):
    words = keras.Input((None, 5), name="words")
    network = keras.Model(words, layers.Dense(3)(layers.Lambda(lambda x: keras.ops.mean(x, axis=1))(words)))
    with pytest.warns(UserWarning, match="does not mask their padding"):
        assert mmf.train(network, toy_data(), epochs=1, verbose=0).reads == ("words",)
        with pytest.raises(ValueError, match="Lambda layer cannot be saved"):
            mmf.train(network, toy_data(), directory=tmp_path)
    assert not list(tmp_path.iterdir())


@once
def test_a_model_that_does_not_fit_the_data_is_refused():
    data, shared = toy_data(), SubclassedNetwork()
    unnamed = keras.Input((None, 5))
    for source, message in [
        (keras.Model(unnamed, layers.GlobalAveragePooling1D()(unnamed)), "Name each input after its stream"),
        (SubclassedNetwork(4), r"must be \[batch, 3\], but it is \[batch, 4\]"),
        (lambda: "mfn", "must return a Keras model"),
        (3, "a Keras model or a function"),
    ]:
        with pytest.raises(ValueError, match=message):
            mmf.train(source, data)
    mmf.train(lambda: shared, data, epochs=1, verbose=0)
    with pytest.raises(ValueError, match="a new model at each call"):
        mmf.train(lambda: shared, data)


@once
def test_the_command_imports_a_module_only_when_a_flag_names_it(tmp_path, capsys):
    toy_data("regression").save(data := tmp_path / "data")
    run = tmp_path / "run"
    options = ["--set", "outputs=2", "--loss", "pinball", "--epochs", "2", "--csv-log", "--directory", str(run)]
    assert main(["train", "SubclassedNetwork", str(data), "--import", networks.__name__, "--json", *options]) == 0
    trained = json.loads(capsys.readouterr().out)
    assert len((run / "log.csv").read_text().splitlines()) == 3
    script = f"""{PRELUDE}
from mmfusion_cli.main import main
assert main(sys.argv[1:]) == 1 and {networks.__name__!r} not in sys.modules
main([*sys.argv[1:], "--import", {networks.__file__!r}])
"""
    result = python("-c", script, "evaluate", run, data, "--json")
    assert "holds 'SubclassedNetwork'" in result.stderr
    assert json.loads(result.stdout)["mae"] == pytest.approx(trained["test"]["mae"], rel=1e-4)
