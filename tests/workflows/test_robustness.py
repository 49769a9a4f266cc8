import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_mmfusion as mmf
from keras_mmfusion.data.disturbances import Interrupted, Noisy
from keras_mmfusion.data.ragged import Ragged
from tests.cli.test_commands import run
from tests.helpers import normal, small

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]
LEVELS = np.arange(48) % 3
INPUTS = {"useful": 0.2 * normal(48, 8, 2) + LEVELS[:, None, None], "$useless$": normal(48, 8, 3)}
SPLIT = ["train"] * 30 + ["valid"] * 6 + ["test"] * 12
FEW = {"noise": [8], "gaps": [0.5]}


def test_only_the_stream_that_matters_costs_anything(tmp_path, capsys):
    data = mmf.data.from_arrays(INPUTS, LEVELS, split=SPLIT)
    model = mmf.train("minirocket", data, features=600, verbose=0)
    table = mmf.robustness(model, data.test, plot=tmp_path / "plot.png", **FEW)
    accuracy = table.set_index(["change", "stream"])["accuracy"]
    assert accuracy["none", ""] == accuracy["removed", "$useless$"] == 1
    assert accuracy["removed", "useful"] < 0.7 and accuracy["noise", "useful"] < 0.7
    assert (tmp_path / "plot.png").stat().st_size > 5000
    model.save(tmp_path / "model.keras")
    data.save(tmp_path / "data")
    command = ["robustness", tmp_path / "model.keras", tmp_path / "data", "--noise", 8, "--gaps", 0.5]
    printed = run(capsys, *command, "--batch-size", 5, "--output", tmp_path / "table.csv", "--json")[1]
    for again in (pd.DataFrame(json.loads(printed)), pd.read_csv(tmp_path / "table.csv", keep_default_na=False)):
        pd.testing.assert_frame_equal(again, table, atol=1e-5, check_dtype=False)
    assert "exists" in run(capsys, *command, "--output", tmp_path / "table.csv")[2]
    assert not mmf.robustness(model, data.test, seed=1, **FEW).equals(table)


@pytest.mark.parametrize("task", ["regression", "multilabel", "sequence_regression"])
def test_removing_a_stream_is_evaluating_without_it(task, tmp_path):
    labels = {"regression": LEVELS / 2, "multilabel": np.eye(3)[LEVELS]}.get(task, INPUTS["useful"] + 100)
    data = mmf.data.from_arrays(INPUTS, labels, split=SPLIT, task=task)
    masks = {"useful": np.zeros((48, 8))}
    model, without = small("lf_lstm", data), mmf.data.from_arrays(INPUTS, labels, masks=masks, split=SPLIT, task=task)
    rows = mmf.robustness(model, data.test, noise=[], gaps=[]).iloc[:, 3:].to_dict("records")
    for row, split in zip(rows, (data.test, without.test), strict=False):
        scores = mmf.evaluate(model, split)
        assert row == pytest.approx({name: scores[name] for name in scores if name != "flagged"}, abs=1e-4)
    if task == "sequence_regression":  # where no stream is left, the baseline stands in
        table = mmf.robustness(model, without.test, noise=[], gaps=[], plot=tmp_path / "plot.svg")
        assert table["mae"][2] == pytest.approx(table["baseline_mae"][2], abs=1e-4)


def test_seen_samples_are_left_out_and_bad_options_refused():
    model = small("concatenation", mmf.data.from_arrays(INPUTS, LEVELS, split=SPLIT))
    everything = mmf.data.from_arrays(INPUTS, LEVELS, split=["test"] * 48).test
    with pytest.warns(UserWarning, match="30 of these 48 samples.*left out"):
        assert set(mmf.robustness(model, everything, noise=[], gaps=[])["samples"]) == {18}
    for name, value in {"noise": [-1], "gaps": [25], "seed": -1, "metric": "mae"}.items():
        with pytest.raises(ValueError, match=f"`{name}` must be"):
            mmf.robustness(model, everything, **{name: value})


@given(st.lists(st.integers(0, 12), min_size=1, max_size=6), st.floats(0, 1), st.integers(0, 99))
def test_a_gap_is_one_stretch_of_its_share(lengths, share, seed):
    stream = Ragged.from_lengths(np.ones((sum(lengths), 1), "float32"), np.array(lengths))
    cut, rows = Interrupted(**vars(stream), share=share, seed=(seed,)), np.arange(len(lengths))
    lost = stream.mask(12) & ~cut.mask(12)
    assert (np.abs(lost.sum(axis=1) - share * stream.lengths) <= 1).all()
    assert (np.diff(lost, prepend=False, append=False).sum(axis=1) <= 2).all()
    assert (cut.padded(rows[::-1], 12)[1][::-1] == cut.mask(12)).all()
    zeros = Interrupted(**vars(stream), share=share, seed=(seed,), as_zeros=True)
    assert (zeros.padded(rows, 12)[0][..., 0] == cut.mask(12)).all() and (zeros.mask(12) == stream.mask(12)).all()


def test_noise_has_each_features_deviation():
    stream = Ragged.from_lengths(np.full((4000, 2), 7, "float32"), np.full(40, 100))
    mean, deviation = Noisy(**vars(stream), deviation=np.array([1, 30]), seed=(0,)).moments()
    assert deviation == pytest.approx([1, 30], rel=0.05) and mean[0] == pytest.approx(7, abs=0.1)
