"""An extractor that a user wrote, from a table to predictions for new clips and sentences."""

from dataclasses import dataclass

import keras
import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.features import Extractor, LogMel, extractor
from tests.features.test_whole_path import SENTENCES, table  # noqa: F401
from tests.helpers import close

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]


@dataclass(frozen=True)
class Letters(Extractor):
    reads = "text"

    letters: tuple[str, ...] = ("a", "e")

    def from_text(self, sentence):
        return [[word.count(letter) for letter in self.letters] for word in sentence.split()]


class Loudest(LogMel):
    def from_clip(self, clip):
        return None if (bands := super().from_clip(clip)) is None else bands.max(axis=1, keepdims=True)


def test_a_saved_model_reads_new_clips_with_the_users_extractors(table, tmp_path, monkeypatch):  # noqa: F811
    data = mmf.extract(
        table, {"text": Letters(("o", "e", "s")), "audio": Loudest(8, rate=10)}, output="set", verbose=False
    )
    mmf.train("concatenation", data, epochs=1, stem_width=4, verbose=0, directory="run")
    model = keras.saving.load_model("run/model.keras")
    close(mmf.predict(model, ["4.mov", "5.mov"], text=SENTENCES[4:]), mmf.predict(model, data.test))
    assert len(mmf.extract(table, like=model.spec, verbose=False).test.like(model.spec)) == 2
    monkeypatch.delitem(extractor.KINDS, "Letters")
    with pytest.raises(ValueError, match=r"no extractor 'Letters'.*import its module"):
        mmf.predict(model, text=["Yes"])


def test_an_edited_extractor_is_not_served_from_the_cache(table):  # noqa: F811
    def widths(count):
        class Edited(Extractor):
            reads = "text"

            def from_text(self, sentence):
                return np.ones((1, count))

        return mmf.extract(table, {"text": Edited()}, verbose=False).spec.streams

    assert [widths(2), widths(3)] == [{"text": 2}, {"text": 3}]


def test_an_extractor_that_a_model_could_not_keep_is_refused():
    class Forgetful(Extractor):
        reads = "text"

        def __init__(self, size=1):
            self.size = size

        def from_text(self, sentence):
            return np.ones(self.size)

    with pytest.raises(ValueError, match=r"could not keep the options \['size'\]"):
        Forgetful().to_config()
    with pytest.raises(ValueError, match=r"must give \[steps, features\]"):
        Forgetful()("Yes")
    with pytest.raises(ValueError, match="a built-in extractor's"):
        type("Mine", (Extractor,), {"kind": "log_mel", "__module__": __name__})
