import os
import sys

import pytest

from mmfusion_cli.compile_cache import use_compile_cache

pytestmark = pytest.mark.one_backend


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """As in a new process."""
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    monkeypatch.delitem(sys.modules, "keras")
    return tmp_path / "keras_mmfusion" / "compiled"


def test_the_cache_is_private_and_bounded(folder):
    use_compile_cache()
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == str(folder)
    assert int(os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"]) == 2**29
    assert folder.stat().st_mode & 0o777 == 0o700


def test_a_folder_that_others_can_write_is_not_used(folder):
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    use_compile_cache()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


def test_the_users_choice_stands(folder):
    os.environ["JAX_COMPILATION_CACHE_DIR"] = ""
    use_compile_cache()
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == ""
    assert not folder.exists()
