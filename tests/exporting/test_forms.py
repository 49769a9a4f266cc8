"""What the options of `export` come to, and what an artifact says of itself. Nothing here converts a model."""

import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.exporting.form import Form, choose_form
from keras_mmfusion.exporting.interface import interface_of
from tests.helpers import WIDTHS, normal, small, toy_data

pytestmark = pytest.mark.one_backend


def form_of(model, *splits, static=True, masks=None):
    return choose_form(model, splits, static, masks, None, False, False)


def test_a_static_window_is_the_usual_one_and_has_masks_only_where_they_are_needed():
    even = mmf.data.from_arrays({"a": normal(9, 4, 2), "b": normal(9, 12, 2)}, np.arange(9.0))
    model = small("lmf", even)
    assert form_of(model) == form_of(model, even.train) == Form(steps={"a": 4, "b": 12}, masks=False)
    assert form_of(model, masks=True).masks
    assert form_of(model, even.train, static={"a": 6}) == Form(steps={"a": 6, "b": 12}, masks=True)
    ragged = toy_data()
    assert form_of(small("lmf", ragged), ragged.train) == Form(steps=dict.fromkeys(WIDTHS, 7), masks=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"static": True}, "does not know the usual length"),
        ({"static": 0}, "must be a positive integer"),
        ({"static": {"wrods": 3}}, "must be one of"),
        ({"static": 3, "data": True}, "a sample in `data` has 7"),
        ({"static": True, "masks": False, "data": True}, "need `masks`"),
        ({"masks": False}, "Only a `static`"),
        ({"static": 3, "streaming": True}, "cannot be `static`"),
        ({"quantize": "full_int8"}, "calibrates on `data`"),
        ({"quantize": "full_int8", "static": False, "data": True}, "needs fixed shapes"),
        ({"waveform": True}, "`LogMel`"),
    ],
    ids=str,
)
def test_options_that_do_not_fit_are_refused(options, message, tmp_path):
    options = {**options, "data": toy_data() if "data" in options else None}
    with pytest.raises(ValueError, match=message):
        mmf.export(small("lmf"), tmp_path / "model.tflite", **options)


def test_the_description_says_how_to_cut_a_signal(tmp_path):
    rows = [f"{at / 10},{x},{y},{z},{'ab'[at // 100 % 2]}" for at, (x, y, z) in enumerate(normal(600, 3))]
    (tmp_path / "log.csv").write_text("\n".join(["time,acc_x,acc_y,eda_level,label", "s,g,g,uS,", *rows]))
    with pytest.warns(UserWarning):  # of the split
        data = mmf.data.load(tmp_path / "log.csv", window=2, hop=0.5)
    about = interface_of(small("lmf", data)).description
    assert (about["window"], about["hop"]) == (2, 0.5)
    assert (about["rates"], about["steps"]) == ({"acc": 10, "eda": 10}, {"acc": 20, "eda": 20})
    assert [about["units"]["acc"][column] for column in about["columns"]["acc"]] == ["g", "g"]
