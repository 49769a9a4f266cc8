import pytest

import keras_mmfusion as mmf
from keras_mmfusion.zoo.code_hash import code_hash

pytestmark = pytest.mark.one_backend
SOURCE = """
import keras
GAIN = {"low": 2}
UNUSED = 1
def squash(x, power=3):
    return keras.ops.tanh(x) ** power
class Mixer(keras.layers.Layer):
    def call(self, x):
        return [y + 4 for y in x]
class Base(keras.Model):
    rounds = 5
    @property
    def size(self):
        return 6
class Mine(Base):
    def __init__(self):
        super().__init__()
        self.mixer = Mixer()
    def fuse(self, streams):
        return GAIN["low"] * squash(streams) if streams in {"a", "b"} else None
"""


def hash_of(source):
    """As in a notebook, there is no file."""
    exec(source, names := {"__name__": "notebook"})
    return code_hash(names["Mine"])


@pytest.mark.parametrize(
    "edit", [("] * s", "] + s"), (": 2", ": 7"), ("=3", "=7"), ("tanh", "relu"), ("+ 4", "+ 7"), ("5", "7"), ("6", "7")]
)
def test_an_edit_of_anything_that_the_class_uses_counts(edit):
    assert hash_of(SOURCE.replace(*edit)) != hash_of(SOURCE)


def test_comments_layout_and_other_code_do_not_count():
    edited = SOURCE.replace("UNUSED = 1", "UNUSED = 2\n\n").replace("streams):", "streams):\n        # a comment")
    assert hash_of(edited) == hash_of(SOURCE)


def test_built_in_models_have_none():
    assert code_hash(mmf.zoo.FusionModel) is None
