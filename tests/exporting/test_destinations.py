from concurrent.futures import ThreadPoolExecutor

import pytest

import keras_mmfusion as mmf
from keras_mmfusion.exporting import formats
from tests.helpers import small, toy_data

pytestmark = pytest.mark.one_backend


@pytest.mark.parametrize(
    ("path", "options", "error", "message"),
    [
        ("taken.onnx", {}, FileExistsError, "overwrite"),
        ("taken", {"overwrite": True}, NotADirectoryError, "must be a folder"),
        ("taken/model.onnx", {}, NotADirectoryError, "must be a folder"),
        ("folder.tflite", {"overwrite": True}, IsADirectoryError, "is a folder"),
        ("saved", {}, FileExistsError, "itself a SavedModel"),
        ("model.tflit", {}, ValueError, "no export to '.tflit'"),
        ("model.tflite", {"quantize": "int4"}, ValueError, "float16"),
        ("model.onnx", {"quantize": "int8"}, ValueError, "for .tflite"),
        ("model.onnx", {"data": 3}, ValueError, "Give a split"),
    ],
)
def test_bad_requests_are_refused_and_change_nothing(path, options, error, message, tmp_path):
    (tmp_path / "folder.tflite").mkdir()
    (tmp_path / "saved").mkdir()
    files = [tmp_path / name for name in ("taken", "taken.onnx", "saved/saved_model.pb")]
    for file in files:
        file.write_text("mine")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(error, match=message):
        mmf.export(small("mfn"), tmp_path / path, **options)
    assert set(tmp_path.rglob("*")) == before
    assert {file.read_text() for file in files} == {"mine"}


def test_data_of_another_task_is_refused(tmp_path):
    with pytest.raises(ValueError, match="for regression"):
        mmf.export(small("mfn"), tmp_path / "model.onnx", data=toy_data().test)


def test_a_missing_package_gets_the_install_line(tmp_path, monkeypatch):
    monkeypatch.setattr(mmf.extras, "find_spec", lambda name: name not in ("tensorflow", "ai_edge_litert"))
    with pytest.raises(
        ImportError, match=r'needs tensorflow and ai_edge_litert: pip install "keras-mmfusion\[export\]"'
    ):
        mmf.export(small("mfn"), tmp_path / "model.tflite")


def test_versions_count_on_from_the_highest_even_when_exports_race(tmp_path):
    artifact, base = tmp_path / "artifact", tmp_path / "mult-1.0"
    for folder in (artifact, base / "2", base / "09", base / "notes"):
        folder.mkdir(parents=True)
    (artifact / "saved_model.pb").write_text("new")
    with ThreadPoolExecutor(4) as pool:
        written = list(pool.map(lambda _: formats.put_in_place(artifact, base, False), range(4)))
    assert sorted(path.name for path in written) == ["10", "11", "12", "13"]
    assert len(list(base.iterdir())) == 7


def test_a_file_that_appears_during_the_conversion_is_replaced_only_when_asked(tmp_path):
    artifact, path = tmp_path / "artifact", tmp_path / "model.onnx"
    artifact.write_text("new")
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        formats.put_in_place(artifact, path, False)
    assert formats.put_in_place(artifact, path, True).read_text() == "new"
