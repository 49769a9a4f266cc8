"""What each file and column is taken for: no leak, and no silent misreading."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_mmfusion as mmf
from keras_mmfusion.data.tables import text_table
from tests.data.layouts import SPLITS, joined, load, same, samples
from tests.helpers import normal, small

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]
ROWS = np.arange(240)
CLASS = ROWS // 20 % 2
SENSORS = {"acc": ("acc_x", "acc_y"), "gyro": ("gyro_x", "gyro_y")}


def log(seed=0, **columns):
    """24 s at 10 Hz, in twelve stretches of walking and sitting."""
    noise = pd.DataFrame(normal(240, 4, seed=seed).round(4), columns=[*SENSORS["acc"], *SENSORS["gyro"]])
    frame = noise.assign(**{"time": ROWS / 10, "label": np.array(["walk", "sit"])[CLASS], **columns})
    return frame.drop(columns=[name for name, values in columns.items() if values is None])


def save(folder, files):
    for name, frame in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(frame, str):
            (folder / name).write_text(frame)
        else:
            pd.DataFrame(frame).to_csv(folder / name, index=False)
    return folder


def one_log(folder, frame, **options):
    return load(save(folder, {"log.csv": frame}) / "log.csv", **options)


@pytest.mark.parametrize(
    "columns",
    [
        {"activity_id": CLASS + 1},
        {"classId": CLASS},
        {"what": np.array(["W", "S"])[CLASS]},
        {"seconds_elapsed": ROWS / 10 + 3},
        {"zeit": ROWS * 100 + 77},
        {"q": ROWS / 600 + 12.5},
        {"n": ROWS},
        {"k": 1_700_000_000 + ROWS // 10},
        {"when": pd.date_range("2024-01-01", periods=240, freq="100ms")},
        {"left": 24 - ROWS / 10},
        {"arrival": 1.7e12 + 100 * ROWS + ROWS * 7 % 3 * 170},
        {"time": None, "timestamps": ROWS / 10},
        {"time": None, "unix_time": 1_700_000_000_000 + 100 * ROWS},
        {"time": None, "tiempo": ROWS / 10},
    ],
    ids=lambda columns: list(columns)[-1],
)
def test_clocks_and_the_label_in_other_words_are_not_inputs(columns, tmp_path):
    data, _ = one_log(tmp_path, log(**columns), window=1)
    assert data.spec.feature_names == SENSORS
    assert {len(steps) for steps in samples(data, "acc")} == {10}
    assert list(columns)[-1] in str(data.reading)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"code": 7 * CLASS}, "'code'.*label in other words"),
        ({"met": 1.3 + 2.2 * CLASS}, "'met'.*label in other words"),
        ({"state": np.roll(CLASS, 1)}, "'state'.*label in other words"),
        ({"y": CLASS}, "'y'.*label in other words"),
        ({"gesture_x": 3 * CLASS}, "'gesture_x'.*label in other words"),
        ({"progress": ROWS / 239}, "'progress'.*as steadily as a clock"),
        ({"who": ROWS // 40}, "'who'.*may number people"),
        ({"who": np.array(list("abcdef"))[ROWS // 40]}, "'who'.*may be people"),
    ],
)
def test_an_unclear_column_is_refused_until_it_has_a_role(columns, message, tmp_path):
    with pytest.raises(ValueError, match=message + ".*roles="):
        one_log(tmp_path, log(**columns))
    assert one_log(tmp_path, log(**columns), roles=dict.fromkeys(columns, "unused"))[0].spec.feature_names == SENSORS


@pytest.mark.parametrize(
    "columns",
    [
        {"temp": 20 + ROWS / 10},
        {"probe": 20 + ROWS / 77},
        {"probe": 20 + ROWS // 33},
        {"kelvin": 300 + ROWS / 77},
        {"contact": (normal(240) + CLASS > 0.5) * 1},
        {"probe": np.cumsum(np.abs(normal(240)))},
        {"t": 30 + ROWS / 77},
        {name: normal(240, seed=seed) for seed, name in enumerate(["onset", "offset", "end", "segment", "t"])},
    ],
)
def test_rising_signals_and_everyday_names_are_features(columns, tmp_path):
    data, _ = one_log(tmp_path, log(**columns))
    assert set(columns) < {name for own in data.spec.feature_names.values() for name in own}


@pytest.mark.parametrize("code", [ROWS // 40 % 3 == 1, np.roll(ROWS // 40 % 3, 3), ROWS // 20 % 6])
def test_a_coarser_later_or_finer_code_for_the_label_shows_in_six_stretches(code, tmp_path):
    with pytest.raises(ValueError, match=r"'cue'.*label in other words"):
        one_log(tmp_path, log(label=ROWS // 40 % 3, cue=code * 1))


def test_the_only_steady_column_may_be_a_clock_from_any_start(tmp_path):
    with pytest.raises(ValueError, match=r"'zeit'.*as steadily as a clock"):
        one_log(tmp_path, log(time=None, zeit=ROWS / 10 + 3))


def test_one_of_several_numbered_channels_may_be_a_clock(tmp_path):
    data, _ = one_log(tmp_path, log(time=None, ch0=ROWS / 10, ch1=normal(240), ch2=normal(240, seed=1)), window=1)
    assert (data.spec.feature_names["ch"], data.reading.rates["ch"]) == (("ch1", "ch2"), 10)


def clips(folder, **columns):
    files = {f"{stream}/c{n}.csv": {"x": normal(4, seed=n)} for stream in ("imu", "emg") for n in range(24)}
    table = {"id": [f"c{n}" for n in range(24)], "label": ["a", "b"] * 12, **columns}
    return save(folder, {**files, "labels.csv": table})


@pytest.mark.parametrize("name", ["subj", "pid", "participant_code", "Subject No.", "userID"])
def test_people_under_other_names(name, tmp_path):
    data, _ = load(clips(tmp_path, **{name: np.arange(24) // 4}))
    assert sum(len(set(data[split].groups)) for split in SPLITS) == 6


def test_splits_are_found_by_their_values_and_other_sorting_columns_are_refused(tmp_path):
    data, _ = load(clips(tmp_path, mode=np.repeat(["train", "valid", "test"], [20, 2, 2])))
    assert data.test.ids.tolist() == ["c22", "c23"]
    with pytest.raises(ValueError, match=r"'proband'.*sorts the samples.*roles="):
        load(clips(tmp_path, proband=np.arange(24) // 4))
    assert len(set(load(tmp_path, roles={"proband": "group"})[0].train.groups)) == 4
    with pytest.raises(ValueError, match=r"`roles` names \['probnad'\]"):
        load(clips(tmp_path), roles={"probnad": "group"})


@pytest.mark.parametrize("people", [{}, {"subject": np.arange(24) // 4}])
def test_a_column_that_holds_some_samples_out_is_not_ignored(people, tmp_path):
    with pytest.raises(ValueError, match=r"'usage'.*sorts the samples"):
        load(clips(tmp_path, usage=["train"] * 20 + ["holdout"] * 4, **people))


@pytest.mark.parametrize("layout", ["p{0}/{1}/t{2}.csv", "{1}/subject{0}_trial{2}.csv"])
def test_a_person_in_the_path_stays_on_one_side(layout, tmp_path):
    names = [layout.format(person, kind, trial) for person in range(4) for kind in ("sit", "walk") for trial in (1, 2)]
    data, _ = load(save(tmp_path, {name: log(seed, label=None)[:9] for seed, name in enumerate(names)}))
    assert (data.spec.class_names, [len(set(data[name].groups)) for name in SPLITS]) == (("sit", "walk"), [2, 1, 1])


def test_a_seen_log_is_known_on_a_new_grid_of_windows(tmp_path):
    model = small("mfn", one_log(tmp_path, log(), window=1, split="train")[0])
    shortened = one_log(tmp_path, log(label=np.array(["walk", "sit"])[ROWS // 120])[3:123], window=1, split="test")[0]
    with pytest.raises(ValueError, match="on 12 of these 12 samples"):
        mmf.evaluate(model, shortened.test)
    other, _ = one_log(tmp_path, log(seed=1), window=1, split="test")
    assert "seen" not in mmf.evaluate(model, other.test, include_seen=True)
    without_clock = save(tmp_path, {"new.csv": log(time=None, label=None)}) / "new.csv"
    assert mmf.predict(model, without_clock).shape == (24, 2)


def test_text_that_sorts_the_files_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"'who' sorts the files"):
        load(save(tmp_path, {f"day{n}.csv": log(n, who="abc"[n % 3]) for n in range(6)}))
    assert len(set(load(tmp_path, group="who")[0].train.groups)) == 1


def test_validation_is_drawn_where_only_train_and_test_are_named(tmp_path):
    data, _ = load(clips(tmp_path, set=["train"] * 20 + ["test"] * 4, person=np.arange(24) // 4))
    assert [len(set(data[name].groups)) for name in SPLITS] == [4, 1, 1]
    assert data.test.ids.tolist() == ["c20", "c21", "c22", "c23"]


def test_a_column_of_paths_for_each_stream(tmp_path):
    paths = {f"{stream}_file": [f"raw/{stream}{n}.csv" for n in range(4)] for stream in ("imu", "emg")}
    files = {path: {"x": [len(column) + n, 0.5]} for column, own in paths.items() for n, path in enumerate(own)}
    data, _ = load(save(tmp_path, files | {"labels.csv": paths | {"label": list("abab")}}), split="test")
    assert (list(data.spec.streams), [x[0, 0] for x in samples(data, "emg")]) == (["emg", "imu"], [8, 9, 10, 11])


def test_rows_in_any_order_are_put_in_order_of_time(tmp_path):
    expected = one_log(tmp_path, log())[0].fingerprint()
    for frame in (log()[::-1], log().sample(frac=1, random_state=0), log().sort_values("label", kind="stable")):
        assert one_log(tmp_path, frame)[0].fingerprint() == expected


def steps_by_split(data):
    return [{tuple(step) for steps in data[name].streams["acc"].real_steps() for step in steps} for name in SPLITS]


def test_a_recording_stays_on_one_side(tmp_path):
    data, _ = load(save(tmp_path, {f"day{n}.csv": log(n) for n in range(6)}))
    assert [len({name.split("@")[0] for name in data[split].ids}) for split in SPLITS] == [4, 1, 1]


def test_overlapping_intervals_of_one_recording_share_no_step_across_splits(tmp_path):
    starts = np.arange(0, 23, 0.25)
    table = {"start": starts, "end": starts + 1, "label": np.where(starts < 12, "a", "b")}
    data, _ = load(save(tmp_path, {"log.csv": log(label=None), "labels.csv": table}))
    steps = steps_by_split(data)
    assert all(steps)
    assert sum(map(len, steps)) == len(set.union(*steps))


START = pd.Timestamp("2024-03-24 23:59:50")
STAMPS = START + pd.to_timedelta(ROWS * 100, "ms")


@pytest.mark.parametrize(
    "columns",
    [
        {"time": STAMPS.strftime(form)}
        for form in (
            "%H:%M:%S.%f",
            "%H:%M:%S",
            "%H:%M:%S:%f",
            "%Y%m%d_%H%M%S",
            "%I:%M:%S.%f %p",
            "%Y/%m/%d %H:%M:%S",
            "%d %b %Y %H:%M:%S.%f",
            "%d.%m.%Y %H:%M:%S,%f",
            "%m/%d/%Y %I:%M:%S %p",
            "%Y-%m-%dT%H:%M:%S.%f+01:00",
        )
    ]
    + [{"time": 1_700_000_000 + ROWS // 10}, {"time": 1_700_000_000 * 10**9 + ROWS * 10**8}]
    + [{"time": None, "hour": STAMPS.hour, "minute": STAMPS.minute, "second": STAMPS.second}]
    + [{"date": STAMPS.strftime("%d/%m/%Y"), "time": STAMPS.strftime("%H:%M:%S.%f")}],
    ids=lambda columns: str(list(columns.values())[-1][0]),
)
def test_clocks_of_every_kind_give_the_same_windows(columns, tmp_path):
    expected, _ = one_log(tmp_path, log(), window=1, split="test")
    data, _ = one_log(tmp_path, log(**columns), window=1, split="test")
    same(samples(data, "acc"), samples(expected, "acc"))
    assert joined(data, "labels") == joined(expected, "labels")


@pytest.mark.parametrize(
    ("times", "message", "option"),
    [
        ((STAMPS - pd.Timedelta(days=20)).strftime("%d/%m/%Y %H:%M:%S"), "day or the month", {"day_first": True}),
        (739000.5 + ROWS / 864000, "MATLAB's", {"time_unit": "days"}),
        (45000.5 + ROWS / 864000, "spreadsheet's dates", {"time_unit": "days"}),
    ],
)
def test_an_ambiguous_clock_is_refused_until_an_option_settles_it(times, message, option, tmp_path):
    with pytest.raises(ValueError, match=f"{message}.*{next(iter(option))}"):
        one_log(tmp_path, log(time=times), window=1)
    assert len(one_log(tmp_path, log(time=times), window=1, split="test", **option)[0].test) == 24


def test_a_clock_that_starts_again_is_kept_apart(tmp_path):
    frame = log(time=ROWS % 120 / 10 + np.abs(normal(240)) / 100)
    data, said = one_log(tmp_path, frame, split="test")
    same(samples(data, "acc"), np.split(frame[["acc_x", "acc_y"]].to_numpy(), 12))
    assert "starts again" in said


def test_zones_and_units_must_agree(tmp_path):
    table = {"start": [START], "end": [START + pd.Timedelta(seconds=2)], "label": [0.5]}
    zoned = log(label=None, time=STAMPS.tz_localize("+01:00"))
    with pytest.raises(ValueError, match=r"have a time zone.*`time_zone`"):
        load(save(tmp_path / "a", {"log.csv": zoned, "labels.csv": table}))
    data, _ = load(tmp_path / "a", time_zone="Europe/Oslo", split="test")
    same(samples(data, "acc"), [zoned[["acc_x", "acc_y"]][:20]])
    files = {"imu.csv": {"time": ROWS / 10, "x": normal(240)}, "emg.csv": {"time": ROWS * 100, "x": normal(240)}}
    with pytest.raises(ValueError, match="`time_unit`"):
        load(save(tmp_path / "b", files | {"labels.csv": "start,end,label\n0,2,0.5"}))
    data, _ = load(tmp_path / "b", time_unit={"emg": "ms"}, split="test")
    assert [len(samples(data, name)[0]) for name in ("imu", "emg")] == [20, 20]


def test_an_empty_row_is_a_missing_step_and_zeros_are_readings(tmp_path):
    files = {
        "a/1.csv": "x,y\n1,1\n,\n3,3\n",
        "b/1.txt": "0 0\n0 0\n",
        "b/readme.txt": "Notes",
        "labels.csv": "id,label\n1,0.5",
    }
    inputs, _ = load(save(tmp_path, files), split="test")[0].test.batches()[0]
    assert (inputs["a_mask"].tolist(), inputs["b_mask"].tolist()) == ([[1, 0, 1]], [[1, 1]])


def test_an_id_divides_a_log_while_time_runs_on(tmp_path):
    data, _ = one_log(tmp_path, log(id=ROWS // 20, label=ROWS // 40 % 2))
    assert len(joined(data, "ids")) == 12


def test_people_whose_rows_alternate_in_one_log(tmp_path):
    logs = pd.concat(log(n, user=f"u{n}") for n in range(4))
    mixed, _ = one_log(tmp_path, logs.sort_values("time", kind="stable"))
    assert mixed.fingerprint() == one_log(tmp_path, logs)[0].fingerprint()


def test_streams_are_not_named_after_a_file(tmp_path):
    frame = pd.DataFrame({"time": ROWS / 10, "acc_x": normal(240), "skin_t": normal(240, seed=1), "label": CLASS})
    assert list(load(save(tmp_path, {"ann.csv": frame, "bo.csv": frame}))[0].spec.streams) == ["acc", "skin"]


@pytest.mark.parametrize("table", [None, "path", "id"])
def test_a_folder_for_each_class(table, tmp_path):
    names = [(kind, f"p{n}") for kind in ("sit", "walk") for n in range(4)]
    files = {f"{kind}/{name}.csv": log(seed, label=None) for seed, (kind, name) in enumerate(names)}
    cells = list(files) if table == "path" else [name for _, name in names]
    files |= {"labels.csv": {table: cells, "label": [kind for kind, _ in names]}} if table else {}
    data, _ = load(save(tmp_path, files))
    assert (data.spec.class_names, data.spec.feature_names) == (("sit", "walk"), SENSORS)
    assert [name.split("/")[0] for name in joined(data, "ids")] == [("sit", "walk")[n] for n in joined(data, "labels")]
    assert len(joined(data, "ids")) == 8


def test_data_frames_series_and_other_array_layouts():
    frames = [pd.DataFrame({"id": n, "time": ROWS[:9] + 9.0 * n, "x": normal(9, seed=n)}) for n in range(6)]
    labels = pd.Series(np.arange(6) / 7, index=list("abcdef"))
    samples_, options = pd.Series(frames, index=labels.index), {"split": ["train"] * 6}
    data = mmf.data.from_arrays({"a": samples_}, labels[::-1], **options)
    assert (data.spec.feature_names, data.train.labels.tolist()) == ({"a": ("x",)}, pytest.approx(labels.tolist()))
    with pytest.raises(ValueError, match="cannot be paired"):
        mmf.data.from_arrays({"a": samples_}, labels.set_axis(list("uvwxyz")))
    people = mmf.data.from_arrays({"a": [x.assign(subject=n // 2) for n, x in enumerate(frames)]}, labels)
    assert [len(set(people[name].groups)) for name in SPLITS] == [1, 1, 1]
    wide = normal(6, 3, 500)
    with pytest.warns(UserWarning, match="channels_first=True"):
        mmf.data.from_arrays({"a": wide}, labels)
    wide[0, :, 400:] = np.nan
    data = mmf.data.from_arrays({"a": wide}, labels, channels_first=True, **options)
    same(samples(data, "a")[:2], [wide[0, :, :400].T, wide[1].T])


@pytest.mark.parametrize(
    ("cells", "task", "names"),
    [
        ([100, 200, 300], "classification", ("100", "200", "300")),
        ([1, 2, 3, 4, 5], None, ("1", "2", "3", "4", "5")),
        (["a|b", "b", "c"], None, ("a", "b", "c")),
        ([0.0, 1.0, 2.0], None, None),
    ],
)
def test_arrays_and_files_encode_labels_alike(cells, task, names, tmp_path):
    labels = np.resize(cells, 24)
    data, said = load(clips(tmp_path, label=labels), task=task, split="train")
    arrays = mmf.data.from_arrays({"a": normal(24, 2, 1)}, labels, task=task, split=["train"] * 24)
    assert data.spec.class_names == arrays.spec.class_names == names
    assert data.train.labels.tolist() == arrays.train.labels.tolist()
    assert task or data.spec.task == "multilabel" or f"the task is {data.spec.task}" in said


def test_dates_in_arrays():
    segments = [("r", STAMPS[10], STAMPS[30], 0.5)]
    data = mmf.data.from_recordings({"a": {"r": (STAMPS.to_numpy(), ROWS)}}, segments, window=1, split="test")
    same(samples(data, "a"), [ROWS[10:20, None], ROWS[20:30, None]])


def test_a_binary_file_is_named(tmp_path):
    (tmp_path / "eeg.xdf").write_bytes(b"XDF:\1\0\0\xff" * 9)
    with pytest.raises(ValueError, match=r"binary file \(.*xdf.*\) in a format that is not read"):
        load(tmp_path / "eeg.xdf")


@pytest.mark.parametrize("options", [{}, {"window": 0.5}, {"window": 1, "hop": 0.2}])
def test_a_log_that_is_read_in_parts_gives_the_same(options, tmp_path, monkeypatch):
    frame = log(label=ROWS // 120)
    whole, _ = one_log(tmp_path, frame, split="test", **options)
    monkeypatch.setattr(text_table, "PIECE_BYTES", 1500)
    parts, _ = one_log(tmp_path, frame, split="test", **options)
    assert joined(parts, "ids") == joined(whole, "ids")
    same(samples(parts, "acc"), samples(whole, "acc"))


def test_windows_share_their_steps_in_memory_and_on_disk(tmp_path):
    data, _ = one_log(tmp_path, log(label=ROWS // 120), window=5, hop=0.1, split="train")
    data.save(tmp_path / "saved")
    saved, _ = load(tmp_path / "saved")
    assert len(data.train.streams["acc"].values) == len(saved.train.streams["acc"].values) == 240 < len(data.train) * 2
    assert (saved.fingerprint(), saved.reading.options) == (data.fingerprint(), {"window": 5, "hop": 0.1})


def test_data_past_the_memory_limit_is_refused(tmp_path):
    np.savez_compressed(tmp_path / "train.npz", a=np.zeros((100, 100, 100)), a_lengths=[100] * 100, label=[0.5] * 100)
    with pytest.raises(ValueError, match=r"Unpacked.*train.npz.*`max_memory`"):
        load(tmp_path, max_memory=0.001)
    with pytest.raises(ValueError, match="mmfusion convert"):
        one_log(tmp_path, log(), max_memory=1e-6)


def write_study(folder, layout, frames):
    """Each person's log, in one of the ways in which studies are kept."""
    files, tables = {}, {}
    for person, frame in frames.items():
        runs = frame.groupby((frame.label != frame.label.shift()).cumsum())
        tables[person] = pd.DataFrame(
            {"start": runs.time.first(), "end": runs.time.last() + 0.1, "label": runs.label.first()}
        )
        for stream, columns in SENSORS.items() if "{stream}" in layout else ():
            files[layout.format(stream=stream, person=person)] = frame[["time", *columns]]
    if layout == "one log":
        files["log.csv"] = pd.concat(frame.assign(subject=person) for person, frame in frames.items())
    elif layout == "logs":
        files = {f"{person}.csv": frame for person, frame in frames.items()}
    elif layout.startswith("{person}/"):
        files |= {f"{person}/annotations.csv": table for person, table in tables.items()}
    else:
        files["labels.csv"] = pd.concat(table.assign(recording=person) for person, table in tables.items())
        files |= {} if "{stream}" in layout else {f"{p}.csv": x.drop(columns="label") for p, x in frames.items()}
    return save(folder, files)


@settings(max_examples=6)
@given(st.integers(3, 5), st.integers(0, 99), st.sampled_from([{}, {"window": 1}, {"window": 1.5, "hop": 0.5}]))
def test_a_study_in_any_layout_is_the_same_dataset_with_no_one_on_both_sides(people, seed, options):
    random = np.random.default_rng(seed)
    frames = {f"p{n}": log(seed + n, label=random.permutation(list("aabbcc"))[ROWS // 40]) for n in range(people)}
    found = []
    for layout in (
        "logs",
        "one log",
        "table",
        "{stream}/{person}.csv",
        "{person}/{stream}.csv",
        "{person}_{stream}.csv",
    ):
        with tempfile.TemporaryDirectory() as folder:
            data, _ = load(write_study(Path(folder), layout, frames), **options)
        assert data.spec.feature_names == SENSORS
        assert sum(len(set(data[name].groups)) for name in SPLITS) == people
        assert sum(map(len, steps := steps_by_split(data))) == len(set.union(*steps))
        found.append([joined(data, "labels"), [x.tolist() for name in SENSORS for x in samples(data, name)]])
    assert all(other == found[0] for other in found)


def stream_files(rows, count=12, **columns):
    """A label table and one stream's files. Each column is a function of the sample's number."""
    files = {"labels.csv": {"id": [f"s{n:02}" for n in range(count)], "label": np.repeat(["a", "b"], count // 2)}}
    for n in range(count):
        noise = pd.DataFrame(normal(rows, 2, seed=n).round(4), columns=["x", "y"])
        files[f"imu/s{n:02}.csv"] = noise.assign(**{name: make(n) for name, make in columns.items()})
    return files


@pytest.mark.parametrize(
    ("rows", "name", "make", "cause"),
    [
        (5, "zeit", lambda n: 40.5 + 3 * n + np.arange(5) / 4, "rises as steadily as a clock"),
        (20, "start_time", lambda n: 100.5 + n * 7 % 12, "when it was recorded"),
        (20, "beginn", lambda n: 100.5 + 31.25 * n, "when it was recorded"),
    ],
)
def test_a_clock_that_shows_only_across_files_is_refused(tmp_path, rows, name, make, cause):
    save(tmp_path, stream_files(rows, **{name: make}))
    with pytest.raises(ValueError, match=f"'{name}'.*{cause}"):
        load(tmp_path)
    assert load(tmp_path, roles={name: "unused"})[0].spec.feature_names == {"imu": ("x", "y")}
    assert load(tmp_path, roles={name: "feature"})[0].spec.feature_names == {"imu": ("x", "y", name)}


def test_a_value_for_each_sample_and_a_short_ramp_are_features(tmp_path):
    files = stream_files(5, dose=lambda n: 0.5 + n * 7 % 12, skin_temp=lambda n: 30 + np.arange(5) / 4)
    assert sum(load(save(tmp_path, files))[0].spec.streams.values()) == 4


def test_a_clock_that_ticks_slowly_is_not_an_input(tmp_path):
    rows = np.arange(16_000)
    frame = pd.DataFrame(normal(len(rows), 2).round(3), columns=["acc_x", "acc_y"])
    frame = frame.assign(time=rows / 100, k=7.5 + rows // 3200, label=np.array(["a", "b"])[rows // 700 % 2])
    assert one_log(tmp_path, frame, window=2)[0].spec.feature_names == {"acc": ("acc_x", "acc_y")}


def test_a_copy_of_a_target_at_every_step_is_refused(tmp_path):
    target = {n: normal(240, seed=9 + n).round(3) for n in range(6)}
    save(tmp_path, {f"p{n}.csv": log(n, label=None, target=y, ref=100 * y + 3) for n, y in target.items()})
    with pytest.raises(ValueError, match=r"'ref'.*a target in other words"):
        load(tmp_path, task="sequence_regression", window=4)
    assert set(load(tmp_path, task="sequence_regression", window=4, roles={"ref": "unused"})[0].spec.streams) == {
        *SENSORS
    }


@pytest.mark.parametrize(("suffix", "is_stream"), [(".csv.gz", True), (".json", True), (".wav", False)])
def test_a_stream_in_a_format_that_is_not_read_is_not_skipped(tmp_path, suffix, is_stream):
    save(tmp_path, stream_files(20) | {f"emg/s{n:02}{suffix}": "{}" for n in range(12)})
    if is_stream:
        with pytest.raises(ValueError, match="emg' looks like a stream"):
            load(tmp_path)
    assert list(load(tmp_path, streams=["imu"] if is_stream else None)[0].spec.streams) == ["imu"]
