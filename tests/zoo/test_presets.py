import json
import re
import shutil
import subprocess
import sys
import tarfile
import warnings
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.zoo.building import build
from keras_mmfusion.zoo.presets import named_variables, write_preset
from mmfusion_cli.main import main
from results import datasets, tables
from results.presets import fixed_input, without
from results.records import MAIN, ROOT, ZOO
from tests.helpers import WIDTHS, apart, close, normal, python, randomize, small, toy_data

PRESETS = sorted(ZOO.glob("*/*.npz"))
once = pytest.mark.one_backend


def measured(folder, name):
    return json.loads((ZOO / folder / "measured.json").read_text())[name]


@pytest.mark.parametrize(("folder", "name"), [(path.parent.name, path.stem) for path in PRESETS])
@once
def test_a_preset_gives_its_stored_output(folder, name):
    model = getattr(mmf.zoo, name)(weights=folder if folder in mmf.zoo.list_presets() else ZOO / folder)
    assert not model.transfer.fresh
    close(model.predict_on_batch(fixed_input(model)), np.array(measured(folder, name)["fixed_output"]), 2e-4)


@once
@pytest.mark.filterwarnings("ignore:Stream 'mat' is all zero")
@pytest.mark.parametrize("folder", ["watch", "mex", "dsads"])
def test_the_cards_scores_are_the_weights(folder, request):
    if folder != "watch":
        request.getfixturevalue("shared")
    test = datasets.load(folder).test
    for name in MAIN:
        model, card = getattr(mmf.zoo, name)(weights=folder), measured(folder, name)
        one_sample = 1.01 / len(test)
        assert mmf.evaluate(model, test)["accuracy"] == pytest.approx(card["test"]["accuracy"], abs=one_sample)
        for stream, scores in card["test_without"].items():
            found = mmf.evaluate(model, without(test, stream), batch_size=128)
            assert found["accuracy"] == pytest.approx(scores["accuracy"], abs=one_sample)


@pytest.mark.thorough("jax")
@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("saved/preset_1/*/*.npz")), ids=lambda x: x.stem)
def test_a_preset_of_format_1_gives_its_recorded_output(path):
    model = getattr(mmf.zoo, path.stem)(weights=path.parent)
    expected = json.loads(path.with_name("outputs.json").read_text())[path.stem]
    assert not model.transfer.fresh
    close(model.predict_on_batch(fixed_input(model)), np.array(expected), 2e-4)


def test_a_preset_of_format_2_gives_its_recorded_output():
    saved = Path(__file__).parent / "saved"
    inputs = dict(np.load(saved / "format_2" / "inputs.npz"))
    close(mmf.zoo.mfn(weights=saved / "preset_2").predict_on_batch(inputs), np.load(saved / "preset_2" / "output.npy"))


@once
def test_the_pages_show_the_recorded_runs():
    assert [path for path, text in tables.pages().items() if path.read_text(encoding="utf-8") != text] == []


@once
def test_the_presets_are_small():
    sizes = [path.stat().st_size + path.with_suffix(".json").stat().st_size for path in PRESETS]
    assert len(sizes) == 18
    assert 0 < min(sizes) <= max(sizes) < 3e6
    assert sum(sizes) < 30e6


@once
def test_the_wheel_holds_every_preset_but_the_non_commercial_one(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-d", tmp_path], cwd=ROOT, check=True)
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as source:
        assert not [name for name in source.getnames() if "zoo/ravdess" in name]
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel.extractall(tmp_path / "site")
    bundled = tmp_path / "site/keras_mmfusion/zoo/bundled"
    assert sorted(path.name for path in bundled.iterdir()) == mmf.zoo.list_presets()
    code = "import keras_mmfusion as m; print(m.__file__, m.zoo.mfn(weights='watch').count_params())"
    file, parameters = python("-c", code, cwd=tmp_path / "site").stdout.split()
    assert Path(file).is_relative_to(tmp_path) and int(parameters) == measured("watch", "mfn")["parameters"]


@once
def test_wrong_weights_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for weights, message in [("ravdess", "non-commercial.*zoo/ravdess"), ("mx", "The presets are"), (3, "a folder")]:
        with pytest.raises(ValueError, match=message):
            mmf.zoo.mult(weights=weights)
    with pytest.raises(
        ValueError, match=re.escape("no weights for lmf. It has them for ['auto', 'gramformer', 'mfn', 'mult']")
    ):
        mmf.zoo.lmf(weights="watch")

    copy = Path(shutil.copytree(ZOO / "watch", "watch"))
    (copy / "mfn.npz").write_bytes((copy / "mfn.npz").read_bytes()[:-1])
    with pytest.raises(ValueError, match="checksum"):
        mmf.zoo.mfn(weights=copy)
    assert mmf.zoo.mfn(weights="watch").transfer  # the name, not the folder beside us
    (copy / "mult.json").write_text((copy / "mult.json").read_text().replace('"version": 2', '"version": 3'))
    with pytest.raises(ValueError, match="needs a newer"):
        mmf.zoo.mult(weights="./watch")


@once
def test_the_command_takes_a_preset(capsys):
    assert main(["evaluate", "mult:watch", "watch", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["accuracy"] == pytest.approx(measured("watch", "mult")["test"]["accuracy"], abs=0.005)


@pytest.fixture(params=MAIN)
def stored(request, tmp_path):
    """A model, and a function that builds another from its preset."""
    model = randomize(small(request.param, toy_data()))
    write_preset(model, tmp_path)
    return model, lambda *data, **options: getattr(mmf.zoo, request.param)(*data, weights=tmp_path, **options)


def same(model, other, key, other_key=None):
    close(named_variables(model)[key], named_variables(other)[other_key or key], 2e-3)


@pytest.mark.one_backend
def test_streams_in_another_order_give_the_same_model(stored):
    model, again = stored
    inputs = {name: normal(2, 4, width) for name, width in WIDTHS.items()}
    with warnings.catch_warnings(action="error", category=UserWarning):
        other = again(dict(reversed(WIDTHS.items())))
    assert other.spec.class_names == model.spec.class_names
    close(other(inputs), model(inputs), 5e-3)


@once
def test_new_outputs_are_fresh_and_the_user_is_told(stored):
    model, again = stored
    with pytest.warns(UserWarning, match="kept: .*input of words.*to be trained: outputs"):
        other = again(num_outputs=5)
    assert (other.transfer.fresh, other.spec.class_names) == (("outputs",), None)
    assert other({name: normal(2, 4, width) for name, width in WIDTHS.items()}).shape == (2, 5)
    same(model, other, "head/hidden_kernel")
    same(model, other, "stem/scale_1")


@once
def test_new_data_refits_the_scaling_and_matches_streams_and_classes_by_name(stored, tmp_path):
    model, again = stored
    inputs = {"pulse": normal(12, 5, 3), "face": 100 + normal(12, 5, 4), "words": normal(12, 5, 5)}
    data = mmf.data.from_arrays(inputs, ["Tense", "angry", "calm"] * 4, class_names=["Tense", "angry", "calm"])
    with pytest.warns(UserWarning, match="to be trained: .*input of pulse"):
        other = again(data)
    close(other.stem.means[1], np.full(4, 100), 0.01)
    same(model, other, "stem/first_2_kernel", "stem/first_1_kernel")
    first = "lstms/input_{}_kernel" if model.name.startswith("mfn") else "projection/kernel_{}"
    same(model, other, first.format(2), first.format(1))
    apart(*(named_variables(each)[first.format(index)] for each, index in ((model, 1), (other, 0))))
    old, new = (named_variables(each)["head/output_kernel"].numpy() for each in (model, other))
    close(new[:, [0, 2]], old[:, [2, 0]], 2e-3)
    assert "outputs" in other.transfer.kept and "outputs" in other.transfer.fresh


@once
@pytest.mark.parametrize("options", [{"task": "sequence_regression", "aligned": True}, {"movement": True}])
def test_a_preset_with_encoders_starts_a_plain_model(stored, options):
    model, again = stored
    with pytest.warns(UserWarning, match="kept: .*to be trained: .*input of words"):
        other = again(**options)
    assert other.plain and not model.plain
    same(model, other, "head/hidden_kernel")


@once
def test_mult_keeps_the_stacks_of_the_pairs_that_remain(tmp_path):
    write_preset(model := randomize(small("mult")), tmp_path)
    with pytest.warns(UserWarning, match="kept: .*crossmodal"):
        other = mmf.zoo.mult({"face": 4, "words": 5}, weights=tmp_path)
    old, new = (named_variables(each)["crossmodal/query_kernel"].numpy() for each in (model, other))
    close(new, old[:, [4, 1]], 2e-3)  # face to words, and words to face


@once
def test_a_preset_keeps_unnamed_layers_apart(tmp_path):
    class Stacked(mmf.zoo.FusionModel):
        def __init__(self, spec, **kwargs):
            super().__init__(spec, **kwargs)
            self.mix = keras.Sequential([keras.layers.Dense(6), keras.layers.Dense(6), keras.layers.Dense(6)])
            self.mix.build((None, sum(self.stem.widths)))
            self.gain = self.add_weight((6,), "ones")
            self.finish(6, 0.0)

        def fuse(self, streams, training):
            return self.mix(keras.ops.concatenate([keras.ops.sum(x.values, 1) for x in streams], 1)) * self.gain

    write_preset(model := randomize(build(Stacked, WIDTHS)), tmp_path)
    inputs = {name: normal(2, 4, width) for name, width in WIDTHS.items()}
    expected = model(inputs)
    close(build(Stacked, None, weights=tmp_path)(inputs) / expected, np.ones((2, 1)), 0.02)


@once
def test_a_run_records_its_preset(tmp_path):
    write_preset(small("mfn", toy_data()), tmp_path / "preset")
    settings = {"epochs": 1, "verbose": 0, "directory": tmp_path / "run"}
    model = mmf.train("mfn", toy_data(), weights=tmp_path / "preset", **settings)
    assert model.width == (6, 6, 6)
    with pytest.raises(FileExistsError, match=r"differs in .*weights"):
        mmf.train("mfn", toy_data(), stem_width=8, width=6, memory_units=5, hidden_units=7, **settings)
