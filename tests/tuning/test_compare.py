import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import keras_mmfusion as mmf
from benchmarks.verdicts import share_of_verdicts
from keras_mmfusion.training.callback import RecipeCallback
from keras_mmfusion.tuning.comparison import Comparison
from keras_mmfusion.tuning.contest import Contestant, line_up
from keras_mmfusion.tuning.significance import gap_over_folds, gap_over_seeds, holm
from keras_mmfusion.zoo.building import build
from keras_mmfusion.zoo.registry import Recipe, register
from mmfusion_cli.main import main
from tests.helpers import normal
from tests.workflows.pooled import Pooled, uneven_data

pytestmark = [pytest.mark.one_backend, pytest.mark.usefixtures("tiny_models")]
SMALL = {"epochs": 1, "batch_size": 32, "depth": 1, "width": 8, "verbose": 0}


def test_models_and_baselines_are_ranked_and_resumed(tmp_path, monkeypatch):
    inputs = {"../$a_": normal(30, 2, 1), "b": normal(30, 2, 1, seed=1)}
    data = mmf.data.from_arrays(inputs, inputs["b"].sum(axis=(1, 2)), split=["train", "valid", "test"] * 10)
    found = mmf.compare(data, ["pooled", "fussy"], seeds=[4, 7], directory=tmp_path, **SMALL)
    assert {row["label"] for row in found.rows} == {"pooled", "../$a_ alone", "b alone"}
    assert found.failures == {"fussy": "It has too many streams."}
    means = [row["valid"]["mean"] for row in found.rows]
    assert (found.metric, means) == ("mae", sorted(means))
    models = [mmf.train("single_stream", data, stream="b", seed=seed, **SMALL) for seed in (4, 7)]
    scores = [mmf.evaluate(model, data.test)["mae"] for model in models]
    row = next(row for row in found.rows if row["stream"] == "b")
    assert row["test"] == pytest.approx({"mean": np.mean(scores), "std": np.std(scores, ddof=1)})
    assert row["parameters"] == models[0].count_params()
    folders = ["pooled", "single_stream-0-a_", "single_stream-1-b"]
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == folders
    assert (tmp_path / "comparison.txt").read_text() == f"{found}\n"
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")

    monkeypatch.delattr(RecipeCallback, "run")  # nothing may train again
    assert mmf.compare(data, "pooled", seeds=[4, 7], directory=tmp_path, **SMALL).rows == found.rows
    with pytest.raises(FileExistsError, match="a comparison that differs in data"):
        mmf.compare(uneven_data(), "pooled", directory=tmp_path, **SMALL)
    with pytest.raises(FileExistsError, match="a run that differs in epochs"):
        mmf.compare(data, "pooled", seeds=[4], directory=tmp_path, **SMALL | {"epochs": 2})


def test_an_option_reaches_a_users_model_whose_builder_has_no_annotation():
    def sized(data, size=3, learning_rate=0.1, **options):
        return build(Pooled, data, **{"width": size, **options}, learning_rate=learning_rate)

    register(Recipe())(sized)
    options = {"width": 8, "size": 5, "learning_rate": 0.5, "hidden_units": 7}
    mine, other, builtin = line_up(["pooled", "sized", "lf_lstm"], False, [uneven_data()], options)
    assert mine.options == {"width": 8, "learning_rate": 0.5}
    assert other.options == {"width": 8, "size": 5, "learning_rate": 0.5}
    assert builtin.options == {"width": 8, "learning_rate": 0.5, "hidden_units": 7}


def test_a_folder_is_refused_after_the_models_code_was_edited(tmp_path, monkeypatch):
    settings = {"seeds": 1, "baselines": False, "directory": tmp_path / "compare", "epochs": 1, "verbose": 0}
    search = {"max_trials": 1, "directory": tmp_path / "tune", "epochs": 1, "verbose": 0}
    mmf.compare(uneven_data(), "pooled", **settings)
    mmf.tune("pooled", uneven_data(), **search)
    fuse = Pooled.fuse
    monkeypatch.setattr(Pooled, "fuse", lambda self, streams, training: -fuse(self, streams, training))
    with pytest.raises(FileExistsError, match="a run that differs in code"):
        mmf.compare(uneven_data(), "pooled", **settings)
    with pytest.raises(FileExistsError, match="a search that differs in code"):
        mmf.tune("pooled", uneven_data(), **search)


def contestant(stream, valid, test):
    runs = [{"valid": {"accuracy": valid}, "test": {"accuracy": x}, "parameters": 1, "seconds": 1} for x in test]
    return Contestant(stream or "fused", "model", stream, runs=runs)


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ([0.89, 0.9, 0.91], "Fusion helps: fused is 0.1000 better in test accuracy than the best single stream, a"),
        ([0.7, 0.82, 0.94], "Fusion makes no clear difference: fused is 0.0200 better"),
        ([0.69, 0.7, 0.71], "Fusion does not help: fused is 0.1000 worse"),
        ([0.9], "It takes 3 seeds"),
    ],
)
def test_validation_picks_the_rivals_and_the_seeds_spread_decides(scores, verdict):
    singles = [contestant("a", 0.8, [0.8] * len(scores)), contestant("b", 0.5, [1.0] * len(scores))]
    assert verdict in Comparison([contestant(None, 0.9, scores), *singles], "accuracy").verdict


@pytest.mark.parametrize("spread", [1, 3])
def test_three_seeds_with_no_true_difference_seldom_give_a_verdict(spread):
    trials = np.random.default_rng(0).normal(size=(2000, 2, 3))
    assert np.mean([gap_over_seeds(spread * a, b, np.zeros(0)).p < 0.05 for a, b in trials]) <= 0.05


@pytest.mark.parametrize("folds", [None, 5])
def test_the_luck_of_the_held_out_people_is_no_verdict_and_a_large_gain_is(folds):
    assert share_of_verdicts(folds, luck=0.05, trials=20) <= 0.05
    assert share_of_verdicts(folds, luck=0.05, trials=5, gain=2) > 0.5


def test_the_tests_are_scipys():
    ours, theirs = normal(2, 5).astype("float64")
    paired = stats.ttest_rel(ours, theirs).statistic
    gap = gap_over_folds(np.mean(ours - theirs), ours - theirs, np.zeros(0))
    assert gap.p == pytest.approx(2 * stats.t.sf(abs(paired) / (1 + 5 / 4) ** 0.5, 4))
    welch = stats.ttest_ind(ours, theirs, equal_var=False).statistic
    assert gap_over_seeds(ours, theirs, np.zeros(0)).p == pytest.approx(2 * stats.t.sf(abs(welch), 4))
    steady = gap_over_seeds(np.full(3, np.mean(ours)), np.full(3, np.mean(theirs)), ours - theirs)
    assert steady.interval == pytest.approx(stats.ttest_rel(ours, theirs).confidence_interval())
    assert holm([0.04, 0.01, 0.03, 0.7]) == pytest.approx([0.09, 0.04, 0.09, 0.7])


def test_variants_share_their_folds_and_make_a_papers_table(tmp_path):
    def hits(targets, outputs):
        return np.sum(outputs.argmax(axis=1) == targets)

    variants = {"full": "pooled", "=../w_2 | 5%": ("pooled", {"width": 2}), "one": ("pooled", {"width": 1})}
    settings = {"folds": 2, "epochs": 1, "verbose": 0}
    metrics = ["f1_macro", "recall/class 1", hits]
    found = mmf.compare(uneven_data(), variants, metrics=metrics, width=6, directory=tmp_path, **settings)
    table = pd.read_csv(tmp_path / "comparison.csv")
    assert table["label"].tolist() == ["full", "'=../w_2 | 5%", "one"]
    assert (found.metric, found.baseline, len(found.tests)) == ("f1_macro", "full", 6)
    alone = mmf.cross_validate("pooled", uneven_data(), width=2, **settings)
    expected = alone.mean["f1_macro"], alone.folds["f1_macro"].std(), alone.mean["f1_macro"] - table["f1_macro"][0]
    assert table.loc[1, ["f1_macro", "f1_macro_std", "f1_macro_difference"]].tolist() == pytest.approx(
        expected, abs=1e-6
    )
    assert table["parameters"].is_monotonic_decreasing and table["hits_p"].isna().tolist() == [True, False, False]
    assert rf"| =../w_2 \| 5% | {expected[0]:.3f} ± {expected[1]:.3f} |" in (tmp_path / "comparison.md").read_text()
    assert rf"=../w\_2 \textbar{{}} 5\% & {expected[0]:.2f} $\pm$" in found.to_latex(digits=2)
    assert (tmp_path / "learning-curves.png").read_bytes().startswith(b"\x89PNG")
    assert len([path for path in tmp_path.iterdir() if path.is_dir()]) == 3
    with pytest.raises(FileExistsError, match="overwrite=True"):
        found.to_csv(tmp_path / "comparison.csv")


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ({"a": ("pooled", 3)}, {}, "a pair of a model and a dict"),
        ({"a": "pooled", "b": ("pooled", {"widht": 3})}, {}, "no option"),
        ({"a": "pooled"}, {"baseline": "b"}, "`baseline` must be one of"),
        (["pooled", ("pooled", {"width": 3})], {}, "Two rows are called 'pooled'"),
        ("pooled", {"metrics": ["rmse"]}, "`metrics` must be one of"),
        ({}, {}, "at least one model"),
    ],
)
def test_mistakes_are_named_before_any_training(models, options, message, monkeypatch):
    monkeypatch.delattr(RecipeCallback, "run")
    with pytest.raises(ValueError, match=message):
        mmf.compare(uneven_data(), models, **options)


def test_a_model_that_diverges_is_listed_and_a_mistake_stops_all():
    found = mmf.compare(uneven_data(), "pooled", seeds=1, **SMALL | {"batch_size": 4, "pooled/learning_rate": 1e30})
    assert list(found.failures) == ["pooled"] and "not finite" in found.table
    for options, message in [({"widht": 3}, "no option"), ({"seeds": 0}, "`seeds`"), ({"metric": "mae"}, "`metric`")]:
        with pytest.raises(ValueError, match=message):
            mmf.compare(uneven_data(), "pooled", **options)


def test_the_command(tmp_path, capsys):
    words = ["compare", "watch", "--models", "pooled", "--variant", "thin", "pooled", "width=2", "--seeds", "2"]
    assert main([*words, "--epochs", "1", "--set", "batch_size=512", "--directory", str(tmp_path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [[run["seed"] for run in row["runs"]] for row in result["rows"]] == [[0, 1]] * 2
    assert [(test["label"], test["p"]) for test in result["tests"]] == [("thin", None)]
