import sys

import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion import explain
from keras_mmfusion.figures import canvas, scores
from keras_mmfusion.figures.curves import learning_curves
from keras_mmfusion.training import run_folder
from mmfusion_cli.main import main
from tests.helpers import normal, small, small_options, toy_data

pytestmark = pytest.mark.one_backend
# As a formula, this would be an error.
ODD = r"$\oops{$ ../a"


@pytest.fixture
def saved(monkeypatch):
    """The figures that would be written."""
    figures = []
    monkeypatch.setattr(canvas, "save", lambda figure, path: figures.append(figure))
    return figures


@pytest.fixture
def no_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)


def train(directory):
    return mmf.train("lf_lstm", toy_data(), epochs=2, directory=directory, verbose=0, **small_options("lf_lstm"))


def labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_the_curves_are_the_history(tmp_path):
    record = train(tmp_path).training_record
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    panels = learning_curves(record).axes
    for axes, name in zip(panels, ("loss", "accuracy", "f1_macro"), strict=True):
        training, validation, kept = axes.lines
        assert list(training.get_ydata()) == [logs[name] for logs in record["history"]]
        assert list(validation.get_ydata()) == [logs[f"val_{name}"] for logs in record["history"]]
        assert kept.get_xdata()[0] == record["best_epoch"]


def test_curves_cost_neither_a_users_file_nor_the_model(tmp_path, monkeypatch):
    (tmp_path / "curves.png").write_text("mine")
    with pytest.warns(UserWarning, match="left as it is"):
        train(tmp_path)
    assert (tmp_path / "curves.png").read_text() == "mine"
    monkeypatch.setattr(run_folder, "learning_curves", lambda record: 1 / 0)
    with pytest.warns(UserWarning, match="were not drawn"):
        train(tmp_path / "other")
    assert (tmp_path / "other" / "model.keras").exists()


def test_without_matplotlib_only_the_pictures_are_lacking(tmp_path, no_matplotlib):
    model, split = train(tmp_path), toy_data().test
    with pytest.raises(ImportError, match=r"\[plots\]"):
        mmf.evaluate(model, split, plot=tmp_path / "matrix.png")
    with pytest.warns(UserWarning, match=r"\[plots\]"):
        explain(model, split, 0).save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["arrays.npz", "model.keras", "run.json"]


def test_the_confusion_matrix_has_a_row_for_each_true_class(tmp_path):
    figure = scores.confusion_matrix(np.array([0, 0, 0, 3]), np.array([0, 3, 3, 3]), [ODD, "b", "c", "d"], "")
    axes = figure.axes[0]
    assert {text.get_position()[::-1]: text.get_text() for text in axes.texts} == {
        (0, 0): "1",
        (0, 1): "2",
        (1, 1): "1",
    }
    np.testing.assert_allclose(axes.images[0].get_array(), [[1 / 3, 2 / 3], [0, 1]])
    assert labels(axes.xaxis) == labels(axes.yaxis) == [ODD, "d"]
    canvas.save(figure, tmp_path / "matrix.svg")


@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
def test_evaluation_draws_what_it_scores(task, saved):
    data = toy_data(task)
    model = small("lf_lstm", data)
    assert mmf.evaluate(model, data.test, plot="unused.png") == mmf.evaluate(model, data.test)
    (figure,), predicted, truth = saved, mmf.predict(model, data.test), data.test.labels
    if task == "classification":
        right = [int(text.get_text()) for text in figure.axes[0].texts if len(set(text.get_position())) == 1]
        assert sum(right) == np.sum(predicted.argmax(axis=1) == truth)
    elif task == "regression":
        points = figure.axes[1].collections[0].get_offsets().tolist()
        assert sorted(points) == sorted(np.stack([truth[:, 1], predicted[:, 1]], axis=1).tolist())
    else:
        found, missed, alarms = (bars.datavalues for bars in figure.axes[0].containers)
        assert list(found + missed) == list(truth.sum(axis=0))
        assert list(found + alarms) == list((predicted > 0.5).sum(axis=0))


def test_the_commands_draw_and_replace_nothing_unasked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    toy_data().save("data")
    assert main(["train", "lf_lstm", "data", "--epochs", "1", "--directory", "run", "--quiet"]) == 0
    assert sorted(path.name for path in tmp_path.glob("run/*.png")) == ["curves.png", "valid.png"]
    (tmp_path / "mine.svg").write_text("mine")
    evaluate = ["evaluate", "run", "data", "--plot"]
    assert main([*evaluate, "mine.svg"]) == main([*evaluate, "table.csv"]) == 1
    assert "does not name a picture" in capsys.readouterr().err
    assert (tmp_path / "mine.svg").read_text() == "mine"
    assert main([*evaluate, "mine.svg", "--overwrite"]) == 0
    assert "<svg" in (tmp_path / "mine.svg").read_text()


@pytest.mark.parametrize(
    ("name", "options", "figures"),
    [
        ("mult", {"targets": [ODD], "num_heads": 1}, ["attention", "attention-1-_oops_a"]),
        ("gramformer", {"num_heads": 1}, ["scores-1", "gates"]),
        ("mfn", {}, ["memory"]),
    ],
)
def test_names_and_words_stay_text_in_every_figure(name, options, figures, tmp_path):
    model = small(name, {ODD: 2, "b": 3, "gone": 1}, class_names=[ODD, "$x^$"], **options)
    words = ["costs", "$5^$", ODD]
    found = explain(model, {ODD: normal(3, 2), "b": normal(3, 3), "gone": None}, words={ODD: words}, draws=2)
    assert found.figures == ["streams", *figures]
    assert sorted(found.save(tmp_path)) == sorted(tmp_path.iterdir())
    for figure in map(found.figure, figures):
        assert words in [labels(axis) for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)]


def test_a_panel_shows_its_own_head_and_block():
    model = small("mult", {"a": 2, "b": 3}, depth=2)
    found = explain(model, {"a": None, "b": normal(5, 3)}, draws=1)
    panels = np.reshape(found.figure("attention-1-a").axes[:-1], (2, 4))
    np.testing.assert_allclose(panels[0, 1].images[0].get_array(), 5 * found["attention/a/b"][1, 0])
    assert (panels[0, 1].get_title(), panels[0, 0].get_ylabel()) == ("b\nblock 2", "head 1")
    assert labels(panels[0, 0].yaxis) == ["missing"]


def test_an_explanation_writes_nothing_where_one_file_is_in_the_way(tmp_path):
    (tmp_path / "streams.png").write_text("mine")
    with pytest.raises(FileExistsError, match=r"streams\.png"):
        explain(small("lf_lstm", toy_data()), toy_data().test, 0).save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
