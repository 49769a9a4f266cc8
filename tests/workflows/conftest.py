import gc

import pytest

from keras_mmfusion.zoo import registry
from tests.workflows.pooled import register_models


@pytest.fixture
def tiny_models(monkeypatch):
    """Registers "pooled", and "fussy", which refuses all data, for one test."""
    monkeypatch.setattr(registry, "_ENTRIES", dict(registry._ENTRIES))
    register_models()
    gc.freeze()  # or the collection after each trial would take longer than the trial
    yield
    gc.unfreeze()
