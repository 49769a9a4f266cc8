import random
import sys

import keras_tuner
import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.registry import lookup
from tests.helpers import normal, toy_data

pytestmark = pytest.mark.one_backend


def streams(count):
    return {f"stream{index}": 2 + index % 3 for index in range(count)}


def settings(model):
    return {key: value for key, value in model.get_config().items() if key != "name"}


@pytest.mark.parametrize("name", mmf.zoo.list_models())
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_default_point_is_the_default_model(name, task):
    data, hp, entry = toy_data(task, count=20), keras_tuner.HyperParameters(), lookup(name)
    space = mmf.zoo.search_space(name, data)
    assert isinstance(space, keras_tuner.HyperModel)
    assert settings(space.build(hp)) == settings(entry.builder(data))
    if name == "minirocket":  # which has no updates to tune
        assert [each.name for each in hp.space] == ["features"]
        return
    assert (hp["learning_rate"], hp["batch_size"]) == (entry.recipe.rate_for(), entry.recipe.batch_size)
    assert len(hp.space) > 4


@pytest.mark.parametrize("name", mmf.zoo.list_models())
def test_corners_and_random_points_build_for_any_number_of_streams(name):
    entry, draw = lookup(name), random.Random(name)
    for count in (2, 3, 5, 8):
        choices = entry.choices(Spec(streams(count)))
        try:
            default = entry.builder(streams(count))
        except ValueError:
            assert count > 3  # a model may refuse many streams, but then in every point
            continue
        firsts = {key: values[0] for key, values in choices.items()}
        assert settings(entry.builder(streams(count), **firsts)) == settings(default)
        # The narrowest heads, the largest of everything, and any point.
        points = [
            {key: (max if "heads" in key else min)(values, key=size) for key, values in choices.items()},
            {key: max(values, key=size) for key, values in choices.items()},
            {key: draw.choice(values) for key, values in choices.items()},
        ]
        for point in points:
            assert entry.builder(streams(count), **point).count_params() > 0, point


def size(value):
    return value if isinstance(value, int | float) else 0


def test_entries_can_be_fixed_replaced_or_added():
    data = toy_data(count=20)
    choices = {"width": [6, {"words": 3}], "delta": [False, True], "dropout": [0, 0.5]}
    space = mmf.zoo.search_space("mfn", data, space=choices, memory_units=5)
    hp = keras_tuner.HyperParameters()
    hp.Fixed("hidden_units", 7)
    hp.Boolean("gates_see_memory")
    model = space.build(hp)
    assert (model.width, model.memory_units, model.hidden_units[0]) == ((6, 6, 6), 5, 7)
    assert (model.delta, model.gates_see_memory, model.dropout) == (False, False, 0)
    assert "memory_units" not in hp
    hp.values["width"] = next(entry for entry in hp.space if entry.name == "width").values[1]
    assert space.build(hp).width == (3, 32, 32)


def test_a_list_searches_across_models_and_gives_each_its_own_options():
    space = mmf.zoo.search_space(["mfn", "mult"], toy_data(count=20), depth=1, **{"mfn/width": 6})
    hp = keras_tuner.HyperParameters()
    hp.Fixed("batch_size", 4)
    hp.Fixed("mult/width", 8)
    assert space.build(hp.copy()).width == (6, 6, 6)
    hp.Fixed("model", "mult")
    name, options = space.settings(hp)
    assert (name, options["width"], options["depth"], options["batch_size"]) == ("mult", 8, 1, 4)
    assert "memory_units" not in options


def test_the_test_split_is_not_kept():
    inputs = {name: normal(9, 2, width) for name, width in streams(2).items()}
    data = mmf.data.from_arrays(inputs, np.arange(9) % 2, split=["train", "valid", "test"] * 3)
    assert len(mmf.zoo.search_space("mfn", data).data.test) == 0 < len(data.test)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bert", {}, "`model` must be one of"),
        ([], {}, "at least one model"),
        (["mfn", "mult"], {"widht": 3}, "no option .'widht'."),
        ("mfn", {"space": {"widht": [3]}}, "no option .'widht'."),
        ("mfn", {"space": {"width": 3}}, "must be a list of values"),
        ("mfn", {"space": {"width": [3]}, "width": 4}, "both fixed and searched"),
        ("mfn", {"mult/width": 4}, "is for 'mult', but the models are"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(ValueError, match=message):
        mmf.zoo.search_space(name, toy_data(count=20), **options)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_tuner", None)
    for function in (mmf.zoo.search_space, mmf.tune):
        with pytest.raises(ImportError, match=r"needs keras_tuner: pip install"):
            function("mfn", toy_data(count=20))
