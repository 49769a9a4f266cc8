"""Starting from a run, a file, a model or a saved preset; and personalising."""

from dataclasses import replace

import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.zoo.building import build
from mmfusion_cli.main import main
from tests.helpers import WIDTHS, apart, close, small, toy_data
from tests.workflows.pooled import NO_NOISE, Pooled, pooled

once = pytest.mark.one_backend
pytestmark = pytest.mark.usefixtures("tiny_models")


def train(data, name="pooled", **options):
    return mmf.train(name, data, verbose=0, **options)


def few(rows, scale=1, **options):
    """Some new samples, with only their own classes and no validation split."""
    split = toy_data(seed=1).train.select(rows)
    inputs = {name: [scale * x for x in stream.real_steps()] for name, stream in split.streams.items()}
    labels = np.array(split.spec.class_names)[split.labels]
    return mmf.data.from_arrays(inputs, labels, **{"split": ["train"] * len(rows), **options})


@once
def test_a_run_its_file_and_its_model_give_the_same_start(tmp_path):
    data = toy_data()
    model = train(data, directory=tmp_path, **NO_NOISE)
    before, provenance = model.get_weights(), model.provenance
    options = {"epochs": 3, "batch_size": 8, "learning_rate": 0.005}
    results = [train(toy_data(seed=1), weights=x, **options) for x in (tmp_path, tmp_path / "model.keras", model)]
    for other in (*results[1:], train(toy_data(seed=1), model, **options)):
        close(other.mix.kernel, results[0].mix.kernel)
    apart(results[0].mix.kernel, model.mix.kernel)
    assert all(map(np.array_equal, before, model.get_weights())) and model.provenance == provenance
    with pytest.raises(ValueError, match="trained or chosen on"):
        mmf.evaluate(results[0], data.train.select(np.arange(4), "test"))
    with pytest.raises(ValueError, match="of the kind 'pooled', which cannot start one of the kind 'mfn'"):
        train(data, "mfn", weights=tmp_path)


def test_a_few_samples_of_some_classes_keep_the_scaling_and_every_class():
    data = toy_data()
    model = train(data)
    personal = train(few(np.array([0, 1, 3, 4, 6, 7])), weights=model, epochs=8, learning_rate=0.02)
    assert personal.transfer.personal and personal.spec.class_names == data.spec.class_names
    close(personal.stem.means[0], model.stem.means[0])
    close(personal.head.biases["output"][2], model.head.biases["output"][2], 1e-3)
    assert mmf.evaluate(personal, data.test)["accuracy"] >= mmf.evaluate(model, data.test)["accuracy"]


@once
def test_the_starting_weights_are_kept_if_training_only_harms():
    data = toy_data()
    model = train(data)
    wrong = replace(data, train=replace(data.train, labels=(data.train.labels + 1) % 3))
    result = train(wrong, weights=model, learning_rate=0.3)
    assert result.training_record["best_epoch"] == 0
    close(mmf.predict(result, data.test), mmf.predict(model, data.test))


@once
def test_the_person_can_be_scored_afterwards_but_not_on_those_samples():
    person = few(np.arange(12), groups=["new"] * 12, split=["train"] * 6 + ["test"] * 6)
    personal = train(person, weights=train(toy_data()))
    assert mmf.evaluate(personal, replace(person.test, fitted_on=()))["samples"] == 6
    with pytest.raises(ValueError, match="trained or chosen on"):
        mmf.evaluate(personal, replace(person.train, name="test"))


@once
@pytest.mark.parametrize("data", [few(np.arange(9), 1000), few(np.arange(9), 0.001), toy_data(count=230)])
def test_other_units_or_many_samples_refit_the_scaling(data):
    model = pooled(data, weights=pooled(toy_data()))
    assert not model.transfer.personal
    close(model.stem.scales[0] / pooled(data).stem.scales[0], np.ones(WIDTHS["words"]))


@once
@pytest.mark.filterwarnings("ignore:.*unlike the training data")
def test_personalising_on_the_watch_does_not_harm_a_new_person():
    data = mmf.data.load("watch")
    person = data.test.select(np.flatnonzero(data.test.groups == data.test.groups[0]))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(person.labels < 4))[:16]
    rest = person.select(np.setdiff1d(np.arange(len(person)), rows))
    own = replace(data, train=person.select(rows, "train"), valid=person.select(rows[:0], "valid"))
    before, after = mmf.zoo.mfn(weights="watch"), train(own, "mfn", weights="watch")
    assert mmf.evaluate(after, rest)["accuracy"] >= mmf.evaluate(before, rest)["accuracy"]


@once
def test_a_few_samples_of_several_people_are_a_new_study():
    data = mmf.data.load("watch")
    rows = np.random.default_rng(0).permutation(len(data.train))[:60]
    assert not mmf.zoo.mfn(replace(data, train=data.train.select(rows)), weights="watch").transfer.personal


@once
def test_a_saved_preset_has_a_card_that_keeps_the_users_words(tmp_path):
    data = toy_data()
    model = train(data)
    card = mmf.zoo.save_preset(model, tmp_path / "mine") / "README.md"
    loaded = build(Pooled, None, weights=tmp_path / "mine")
    close(mmf.predict(loaded, data.test), mmf.predict(model, data.test))
    assert loaded.provenance == {key: model.provenance[key] for key in ("reading", "ranges")}
    assert all(text in card.read_text() for text in ("calm, glad, tense", "voice", "validation accuracy"))

    with pytest.raises(FileExistsError, match="overwrite=True"):
        mmf.zoo.save_preset(model, tmp_path / "mine")
    card.write_text(card.read_text() + "My own words.\n")
    mmf.zoo.save_preset(loaded, tmp_path / "mine", overwrite=True)
    mmf.zoo.save_preset(small("mfn", data), tmp_path / "mine")
    assert [card.read_text().count(text) for text in ("My own words.", "## pooled", "## mfn")] == [1, 1, 1]
    with pytest.raises(ValueError, match="means the built-in preset"):
        mmf.zoo.save_preset(model, "watch")


@once
@pytest.mark.parametrize(
    ("name", "options"), [("auto", {"seconds": 0, "epochs": 1}), ("minirocket", {"features": 252})]
)
def test_a_blend_and_minirocket_are_presets_too(name, options, tmp_path):
    data = toy_data()
    model = train(data, name, **options)
    mmf.zoo.save_preset(model, tmp_path)
    close(mmf.predict(getattr(mmf.zoo, name)(weights=tmp_path), data.test), mmf.predict(model, data.test))
    personal = train(few(np.arange(4)), name, weights=tmp_path, epochs=2)
    assert mmf.evaluate(personal, data.test)["accuracy"] >= mmf.evaluate(model, data.test)["accuracy"]
    with pytest.raises(ValueError, match="serve only the streams"):
        train(toy_data("regression"), name, weights=tmp_path)
    data.save(tmp_path / "data")
    assert main(["evaluate", f"{name}:{tmp_path}", str(tmp_path / "data")]) == 0
