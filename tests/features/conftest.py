import pytest

from keras_mmfusion.features import Transcriber


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_mmfusion.workflows.extract.default_folder", lambda: tmp_path / "cache")


@pytest.fixture(autouse=True)
def smallest_whisper(monkeypatch):
    monkeypatch.setattr("keras_mmfusion.features.sources.USUAL_TRANSCRIBER", Transcriber("openai/whisper-tiny"))


@pytest.fixture(scope="session")
def dlib():
    from keras_mmfusion.features import Landmarks

    pytest.importorskip("dlib", reason="dlib is not installed; scripts/install_dlib gets a build")
    try:
        Landmarks()._file()
    except FileNotFoundError as error:
        pytest.skip(str(error))
