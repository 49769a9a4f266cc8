import io
import json

import numpy as np
import pandas as pd
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.data.tables import text_table
from keras_mmfusion.inference.continuous import cutter
from keras_mmfusion.inference.continuous.buffer import Buffer
from mmfusion_cli.main import main
from tests.helpers import close, normal, randomize, small
from tests.workflows.pooled import pooled
from tests.workflows.signals import COLUMNS, log, model_of, same_rows, sensor, sensors, write

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]
UNIX = 1_720_000_000


def without(frame, start, end):
    return frame[(frame["time"] < start) | (frame["time"] >= end)]


def cut_model(labels, builder=pooled, **options):
    """Trained on ready-cut windows of 2 s at 20 Hz."""
    inputs = {name: normal(len(labels), 40, 2, seed=len(name)) for name in ("acc", "gyro")}
    return randomize(builder(mmf.data.from_arrays(inputs, labels, split=["train"] * len(labels), **options)))


@pytest.mark.parametrize(
    ("layout", "options", "frames"),
    [
        ("log", {}, log(start=UNIX + 0.123, jitter=0.2)),
        ("log", {}, without(log(), 7.3, 15.2)),
        ("log", {}, log(rate=50)),
        ("log", {}, log(rate=8)),
        ("log", {}, log(seconds=1.5)),
        ("log", {}, log().drop(columns="time")),
        ("files", {}, sensors(jitter=0.2)),
        ("files", {}, {"acc": sensor("acc", 45, start=0.4), "gyro": without(sensor("gyro", 10), 4, 11)}),
        ("files", {}, {"acc": sensor("acc", 20)}),
        ("files", {"align_to": "gyro"}, sensors(jitter=0.2)),
    ],
)
def test_the_windows_are_those_that_load_cuts(layout, options, frames, tmp_path, monkeypatch):
    monkeypatch.setattr(cutter, "_VALUES_AT_ONCE", 1000)
    model, path = model_of(layout, **options), write(frames, tmp_path / ("new.csv" if layout == "log" else "new"))
    table, split = mmf.timeline(model, path), mmf.data.load(path, like=model.spec, labelled=False).test
    expected = mmf.predict(model, split)
    assert list(table) == COLUMNS and set(table["recording"]) == {"new"}
    spans = np.array([name.partition("@")[2].rsplit("-", 1) for name in split.ids], float)
    np.testing.assert_allclose(table[["start", "end"]], spans, rtol=0, atol=1e-5)
    close(table["confidence"].to_numpy(), expected.max(axis=1))
    assert table["prediction"].tolist() == [model.spec.class_names[index] for index in expected.argmax(axis=1)]
    same_rows(mmf.timeline(model, frames).assign(recording="new"), table)


@pytest.mark.parametrize("layout", ["log", "files"])
def test_a_timeline_that_is_saved_beside_its_recording_is_not_read(layout, tmp_path):
    model = model_of(layout)
    write({"new": log()} if layout == "log" else sensors(), tmp_path)
    same_rows(mmf.timeline(model, tmp_path, output=tmp_path / "timeline.csv"), mmf.timeline(model, tmp_path))


def test_another_sensors_file_is_not_taken_for_a_log(tmp_path):
    write(sensors() | {"spare": log()}, tmp_path / "new")
    assert set(mmf.timeline(model_of("files"), tmp_path / "new")["recording"]) == {"new"}


def dates(seconds, zone=None):
    return (pd.Timestamp("2024-07-01 23:59:50", tz=zone) + pd.to_timedelta(seconds, unit="s")).dt.round("us")


@pytest.mark.parametrize(
    ("name", "clock", "options"),
    [
        ("time_ms", lambda x: (5000 + 1000 * x).round(), {}),
        ("time", lambda x: (1000 * x).round(), {"time_unit": "ms"}),
        ("time", lambda x: (1000 * (UNIX + x)).round().astype(int), {}),
        ("time", lambda x: UNIX * 10**9 + (1e9 * x).round().astype(int), {}),
        ("time", dates, {}),
        ("time", lambda x: dates(x, "-05:30"), {}),
    ],
)
def test_times_are_in_the_recordings_own_clock(name, clock, options, tmp_path):
    frame = log().rename(columns={"time": name})
    frame[name] = clock(frame[name])
    table = mmf.timeline(model_of("log"), write(frame, tmp_path / "a.csv"), output=tmp_path / "out.csv", **options)
    expected = frame[name][:-20:20].tolist()
    assert table["start"].tolist() == expected and table["end"][:-2].tolist() == expected[2:]
    assert getattr(table["start"][0], "tzinfo", None) == getattr(expected[0], "tzinfo", None)
    written = pd.read_csv(tmp_path / "out.csv", parse_dates=["start"] if frame[name].dtype.kind == "M" else None)
    assert written["start"].tolist() == expected
    assert mmf.timeline(model_of("log"), frame, **options)["start"].tolist() == expected


def test_named_zones_and_times_of_day(tmp_path):
    model, frame = model_of("log"), log()
    zoned, naive = (frame.assign(time=dates(frame["time"], zone)) for zone in ("Europe/Oslo", None))
    table = mmf.timeline(model, zoned.set_index("time").rename_axis(None))
    assert str(table["start"].dt.tz) == "Europe/Oslo" and table["start"][0] == zoned["time"][0]
    same_rows(mmf.timeline(model, write(naive, tmp_path / "recording.csv"), time_zone="Europe/Oslo"), table)
    of_day = write(naive.assign(time=naive["time"].dt.strftime("%H:%M:%S.%f")), tmp_path / "day.csv")
    starts = mmf.timeline(model, of_day, plot=tmp_path / "day.png")["start"]
    assert starts.tolist() == list(pd.to_timedelta(86390 + np.arange(29), unit="s"))


def test_gaps_and_a_missing_sensor_show():
    model, frames = model_of("files"), sensors()
    assert set(mmf.timeline(model, frames)["coverage"]) == {1}
    assert set(mmf.timeline(model, frames)["flags"]) == {""}
    frames = {"acc": without(frames["acc"], 10, 15), "gyro": without(frames["gyro"], 10, 21.5)}
    table = mmf.timeline(model, frames).set_index("start")
    assert [start for start in range(29) if start not in table.index] == [10, 11, 12, 13]
    assert table.loc[[8, 9, 16, 20, 22], "coverage"].tolist() == [1, 0.5, 0.5, 0.625, 1]
    assert table.loc[[16, 20, 22], "flags"].tolist() == ["gyro: missing", "gyro: nearly empty", ""]
    with pytest.warns(UserWarning, match="lack the stream 'gyro'"):
        assert set(mmf.timeline(model, {"acc": sensor("acc", 20)})["flags"]) == {"gyro: missing"}


def test_a_pause_of_years_costs_nothing():
    frame = pd.concat([log(seconds=4), log(seconds=4, start=3e8)])
    assert mmf.timeline(model_of("log"), frame)["start"].tolist() == [0, 1, 2, 3, 3e8 - 1, 3e8, 3e8 + 1, 3e8 + 2]


def test_many_recordings_whose_labels_are_ignored(tmp_path):
    labels = pd.DataFrame({"start": [3], "end": [8], "label": ["sit"]})
    for person in range(2):
        write(sensors(seed=person) | {"labels": labels}, tmp_path / "people" / f"p{person}")
    table = mmf.timeline(model_of("files"), tmp_path / "people")
    assert table["recording"].tolist() == ["p0"] * 29 + ["p1"] * 29
    same_rows(table[:29], mmf.timeline(model_of("files"), sensors()).assign(recording="p0"))
    frame = pd.concat([log().assign(subject="ann"), log().assign(subject="bo"), log().assign(subject="bo")])
    counts = mmf.timeline(model_of("log"), frame)["recording"].value_counts().to_dict()
    assert counts == {"ann": 29, "bo": 29, "bo#2": 29}


@pytest.mark.parametrize("layout", ["log", "files"])
def test_a_long_file_is_read_a_piece_at_a_time(layout, tmp_path, monkeypatch):
    def counting(self, *arguments):
        append(self, *arguments)
        held.append(len(self.steps.values))

    # Some pieces' times, taken alone, would look like a spreadsheet's dates.
    frames = (log if layout == "log" else sensors)(seconds=200, start=36450.00001)
    model, path = model_of(layout), write(frames, tmp_path / ("new.csv" if layout == "log" else "new"))
    whole, append, held = mmf.timeline(model, path), Buffer.append, []
    monkeypatch.setattr(text_table, "PIECE_BYTES", 2**13)
    monkeypatch.setattr(Buffer, "append", counting)
    same_rows(mmf.timeline(model, path), whole)
    assert 0 < max(held) < 1000


def test_smoothing_and_episodes(monkeypatch):
    model, frame = model_of("log"), without(log(), 24, 27)
    # The model says the class at a window's start, but is wrong for a moment.
    starts = np.array([*range(24), 26, 27, 28])
    outputs = np.eye(3, dtype="float32")[np.where(starts == 4, 2, starts // 10)] * 0.7 + 0.1
    monkeypatch.setattr("keras_mmfusion.inference.continuous.windows.model_outputs", lambda _, split, __: take(split))

    def take(split):
        return outputs[np.searchsorted(starts, [float(name.split("@")[1].split("-")[0]) for name in split.ids])]

    assert len(mmf.timeline(model, frame, episodes=True)) == 6
    table = mmf.timeline(model, frame, episodes=True, smooth=2)
    assert table[["start", "end"]].to_numpy().tolist() == [[0, 10.5], [10.5, 20.5], [20.5, 25], [26, 30]]
    assert table["prediction"].tolist() == [model.spec.class_names[index] for index in (0, 1, 2, 2)]
    close(table["confidence"][0], 0.8 - 0.7 * 4 / 30)
    assert table["coverage"].tolist() == [1, 1, 0.875, 0.833]


def test_an_episode_says_how_often_it_was_flagged(monkeypatch):
    monkeypatch.setattr(
        "keras_mmfusion.inference.continuous.windows.model_outputs", lambda _, split, __: np.ones((len(split), 3))
    )
    frames = sensors()
    table = mmf.timeline(model_of("files"), frames | {"gyro": without(frames["gyro"], 10, 15)}, episodes=True)
    assert table["flags"].tolist() == ["gyro: missing (4 of 29 windows)"]


@pytest.mark.parametrize("task", ["multilabel", "one target", "two targets", "sequence_regression"])
def test_every_task(task, tmp_path):
    model = {
        "multilabel": lambda: cut_model((normal(8, 2) > 0).astype(int), task=task, class_names=["a", "b"]),
        "one target": lambda: cut_model(normal(8)),
        "two targets": lambda: cut_model(normal(8, 2)),
        "sequence_regression": lambda: cut_model(
            normal(8, 40, 1), lambda data: small("lf_lstm", data), task=task, aligned=True
        ),
    }[task]()
    frame = log(seconds=6)
    table = mmf.timeline(model, frame, window=2, hop=1, plot=tmp_path / "a.png", output=tmp_path / "a.csv")
    windows = np.stack([frame.to_numpy()[start : start + 40] for start in range(0, 81, 20)])
    expected = mmf.predict(model, {"acc": windows[..., 1:3], "gyro": windows[..., 3:]})
    assert list(table) == COLUMNS == list(pd.read_csv(tmp_path / "a.csv")) and (tmp_path / "a.png").exists()
    if task == "multilabel":
        assert table["prediction"].tolist() == ["|".join(np.array(["a", "b"])[own > 0.5]) for own in expected]
        close(table["confidence"].to_numpy(), np.maximum(expected, 1 - expected).min(axis=1))
        return
    if task == "sequence_regression":
        expected = np.concatenate([expected[0], *expected[1:, 20:]])
        close(table[["start", "end"]].to_numpy(), frame[["time"]].to_numpy() + np.array([0, 0.05]))
    close(np.array(table["prediction"].tolist()).reshape(expected.shape), expected)
    assert table["confidence"].isna().all()
    with pytest.raises(ValueError, match="merges windows of one class"):
        mmf.timeline(model, frame, window=2, episodes=True)


def test_a_model_of_ready_cut_samples_must_be_told_how_to_cut():
    model, frame = cut_model(np.arange(8) % 2), log()
    table = mmf.timeline(model, frame, window=2)
    assert table["start"].tolist() == list(range(0, 30, 2))
    same_rows(mmf.timeline(model, frame.drop(columns="time"), window=2, rate=20), table)
    doubled = frame.loc[frame.index.repeat(2)].assign(time=np.arange(1200) / 40)
    same_rows(mmf.timeline(model, doubled, window=2, rate=20), table)
    for data, options, reason in [
        (frame, {}, "Give `window`.*'acc': 40"),
        (frame.drop(columns="time"), {"window": 2}, "no times. Give its `rate`"),
        (doubled, {"window": 2}, "80 steps of stream 'acc'.*about 40"),
        (frame.set_axis(["time", "ax", "ay", "gx", "gy"], axis=1), {"window": 2}, "`columns`"),
        (frame, {"window": 2, "rate": {"ac": 20}}, "key of rate"),
    ]:
        with pytest.raises(ValueError, match=reason):
            mmf.timeline(model, data, **options)


def test_mistakes_are_named(tmp_path):
    model, frame = model_of("log"), log()
    for data, options, reason in [
        (frame, {"window": 3}, "trained with window=2"),
        (frame, {"hop": 1e-6}, "does not suit a hop"),
        (frame, {"smooth": -1}, "`smooth`"),
        (frame, {"plot": tmp_path / "a.doc"}, "picture"),
        (frame.assign(time=frame["time"] * 1000), {}, "give `time_unit`"),
        (frame.drop(columns="acc_y"), {}, "acc_y"),
        (frame[:0], {}, "No window"),
        ({"accel": frame}, {}, "must be one of"),
        ({"acc": np.zeros((9, 3))}, {}, r"shape \[steps, 2\]"),
        ({"acc": sensor("acc", 20), "gyro": sensor("gyro", 20, start=UNIX)}, {}, "one clock"),
        ([frame], {}, "data frame"),
    ]:
        with pytest.raises(ValueError, match=reason):
            mmf.timeline(model, data, **options)
    with pytest.raises(FileExistsError):
        mmf.timeline(model, frame, output=write(frame, tmp_path / "mine.csv"))


def test_the_command(tmp_path, capsys):
    model, path = model_of("log"), write(log(start=UNIX + 0.25), tmp_path / "=cmd.csv")
    model.save(tmp_path / "model.keras")
    command, table = ["timeline", str(tmp_path / "model.keras"), str(path)], mmf.timeline(model, path)
    assert main(command) == 0
    written = pd.read_csv(io.StringIO(capsys.readouterr().out), keep_default_na=False)
    same_rows(written, table.replace({"=cmd": "'=cmd", "=run": "'=run"}))
    assert main([*command, "--json", "--episodes", "--smooth", "4", "--plot", str(tmp_path / "a.svg")]) == 0
    same_rows(pd.DataFrame(json.loads(capsys.readouterr().out)), mmf.timeline(model, path, episodes=True, smooth=4))
    assert (tmp_path / "a.svg").exists()
