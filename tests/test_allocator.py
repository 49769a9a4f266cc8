from types import SimpleNamespace

import pytest

from keras_mmfusion import allocator

pytestmark = pytest.mark.one_backend


def test_the_outermost_user_keeps_memory_and_gives_it_back_even_after_an_error(monkeypatch):
    settings, trims = {}, []
    glibc = SimpleNamespace(mallopt=settings.__setitem__, malloc_trim=trims.append)
    monkeypatch.setattr(allocator, "_glibc", lambda: glibc)
    with pytest.raises(KeyError), allocator.keeping_freed_memory(trim=True):
        with allocator.keeping_freed_memory(trim=True):
            pass
        assert (settings[allocator._MMAP_MAX], trims) == (0, [])
        raise KeyError
    assert (settings, trims) == (allocator._USUAL, [0])


@pytest.mark.parametrize(("name", "value"), [("MALLOC_ARENA_MAX", "2"), ("GLIBC_TUNABLES", "glibc.malloc.top_pad=0")])
def test_an_allocator_that_the_user_has_tuned_is_left_alone(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert allocator._glibc.__wrapped__() is None
