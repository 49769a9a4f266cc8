import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_mmfusion as mmf
from tests.data.layouts import SPLITS, joined, load, same, samples, write_csd

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]


def spans(*edges):
    return np.stack([edges[:-1], edges[1:]], axis=1).astype(float)


@pytest.fixture
def sdk(tmp_path):
    """Three videos of three words and a pause. The audio is its own time, and one video has no face."""
    words, frames = spans(0, 1, 1.5, 3, 4), spans(*np.arange(9) / 2)
    audio = np.stack([frames[:, 0], np.where(frames[:, 0] == 2, -np.inf, 1)], axis=1)
    files = {
        "language/Words.csd": ("words", words, np.array([[b"so"], [b"sp"], [b"very"], [b"good"]])),
        "language/WordVectors.csd": ("glove_vectors", words, [[1.0], [9], [2], [3]]),
        "acoustic/COVAREP.csd": ("COVAREP", frames, audio),
        "visual/Facet.csd": ("FACET 4.2", spans(0, 1.25, 2), [[10.0], [20]]),
        "labels/Labels.csd": ("All Labels", spans(0, 3, 4), np.arange(14.0).reshape(2, 7)),
    }
    for file, (root, *recording) in files.items():
        write_csd(tmp_path / file, root, dict.fromkeys("ab" if "Facet" in file else "abc", recording))
    return tmp_path


def test_csd_streams_keep_their_rates(sdk):
    data, said = load(sdk, split={"train": ["a"], "valid": ["b"], "test": ["c"]})
    assert data.spec.class_names[:2] == ("sentiment", "happy")
    assert (data.train.ids.tolist(), data.train.text.tolist()) == (["a[0]", "a[1]"], ["so very", "good"])
    assert [stream.lengths.tolist() for stream in data.train.streams.values()] == [[2, 1], [6, 2], [2, 0]]
    assert "'audio' has 3 non-finite" in said
    assert "'vision' is missing for 4 of 6 samples" in said
    drawn, said = load(sdk)
    assert [len(set(drawn[name].groups)) for name in SPLITS] == [1, 1, 1]
    assert "names no splits" in said


def test_csd_intervals_of_no_length_and_unlisted_videos_are_counted(sdk):
    labels = dict.fromkeys("abc", ([[0, 3], [3, 3]], np.ones((2, 1))))
    write_csd(sdk / "labels/Labels.csd", "All Labels", labels)
    data, said = load(sdk, split={"train": ["a"], "test": ["b"]})
    assert joined(data, "ids") == ["a[0]", "b[0]"]
    assert "of no length, left out: 2." in said
    assert "does not list, left out: 1." in said


def test_csd_streams_are_averaged_onto_the_words(sdk):
    data, said = load(sdk, align_to="text", label="sentiment", split="test")
    assert (data.spec.aligned, data.test.labels[:2].tolist()) == (True, [0, 7])
    same(samples(data, "text")[:2], [[[1], [2]], [[3]]])
    same(samples(data, "audio")[:2], [[[0.25, 1], [2, 1]], [[3.25, 1]]])
    same(samples(data, "vision")[:1], [[[10], [20]]])
    assert "'audio', left out of its averages: 3." in said
    vectors = {"so": [5], "very": [6], "good": [7]}
    same(samples(load(sdk, align_to="words", word_vectors=vectors, split="test")[0], "text")[:1], [[[5], [6]]])


def test_csd_files_that_the_sdk_has_cut_already(tmp_path):
    for name in ("COVAREP", "FACET"):
        write_csd(
            tmp_path / f"{name}.csd", name, {f"v[{k}]": (spans(5, 6, 7), np.full((2, 1), k + 1.0)) for k in (2, 10)}
        )
    write_csd(tmp_path / "y.csd", "labels", {f"v[{k}]": (spans(0, 1), [[k, 0.5]]) for k in (2, 10)}, '["a", "b"]')
    data, _ = load(tmp_path, split="test")
    assert (data.test.ids.tolist(), data.spec.class_names) == (["v[2]", "v[10]"], ("a", "b"))
    same(samples(data, "audio"), [[[3], [3]], [[11], [11]]])


@given(
    st.lists(st.integers(0, 40), min_size=2, max_size=9, unique=True).map(sorted),
    st.lists(st.integers(0, 40), min_size=2, max_size=9, unique=True).map(sorted),
)
def test_an_average_is_the_mean_over_time(words, frames):
    values = np.arange(1.0, len(frames))[:, None] ** 2
    streams = {"words": {0: (spans(*words), np.ones(len(words) - 1))}, "frames": {0: (spans(*frames), values)}}
    data = mmf.data.from_recordings(streams, [(0, 0, 41, 0.5, "test")], align_to="words")
    each_second = np.full(41, np.nan)
    each_second[frames[0] : frames[-1]] = np.repeat(values, np.diff(frames))
    parts = [each_second[int(start) : int(end)] for start, end in spans(*words)]
    same(samples(data, "frames"), [np.reshape([np.nanmean(x) for x in parts if not np.isnan(x).all()], (-1, 1))])


def test_recordings_are_read_once_and_in_turn():
    asked = []

    class OnDemand(dict):
        def get(self, key):
            asked.append(key)
            return np.arange(100) / 10, np.arange(100.0)

    segments = [(name, start, start + 3, label) for start, label in ((0.7, "up"), (5, "down")) for name in "xyz"]
    data = mmf.data.from_recordings({"a": OnDemand()}, segments, window=2, hop=1, split="test")
    assert asked == ["x", "y", "z"]
    assert data.test.ids[:4].tolist() == ["x@0.7-2.7", "x@1.7-3.7", "x@5-7", "x@6-8"]
    same(samples(data, "a")[:2], [np.arange(7, 27)[:, None], np.arange(17, 37)[:, None]])


@pytest.mark.parametrize(
    ("segment", "options", "message"),
    [
        (("r", 5000, 9000, 1.0), {}, r"no data from 5000 to 9000: its streams span \{'a': \(0.0, 100.0\)"),
        (("r", 9, 5, 1.0), {}, "must end after it starts"),
        (("r", 0, 50, 1.0), {"window": 0.02}, "units of its times"),
        (("r", 0, 50, 1.0), {"align_to": "b"}, "`align_to` must be one of"),
        (("r", 0, 50, np.nan), {}, "label of sample 'r@0-50' is missing"),
    ],
)
def test_bad_segments_are_named(segment, options, message):
    with pytest.raises(ValueError, match=message):
        mmf.data.from_recordings({"a": {"r": (np.arange(100), np.ones(100))}}, [segment], **options)


def write_log(path, people=("",), seconds=20):
    """At 10 Hz. Each person walks and then sits. The pulse comes once a second."""
    lines = ["Time (ms),acc_x,acc_y,gyro_x,gyro_y,pulse,activity" + ",subject" * any(people)]
    for person in people:
        for step in range(10 * seconds):
            cells = [100 * step, step, 0, 0, 0, "" if step % 10 else 60, "walk" if step < 5 * seconds else "sit"]
            lines.append(",".join(map(str, cells + [person] * any(people))))
    path.write_text("\n".join(lines))
    return path


def test_a_log_is_cut_into_windows_and_split_by_person(tmp_path):
    data, _ = load(write_log(tmp_path / "log.csv", ["ann", "bo", "cy"]), window=4)
    assert data.spec.feature_names == {"acc": ("acc_x", "acc_y"), "gyro": ("gyro_x", "gyro_y"), "pulse": ("pulse",)}
    assert [len(set(data[name].groups)) for name in SPLITS] == [1, 1, 1]
    assert [data.spec.class_names[label] for label in data.test.labels] == ["walk", "walk", "sit", "sit"]
    assert [steps[0, 0] for steps in samples(data, "acc")[:4]] == [0, 40, 100, 140]
    assert [len(samples(data, name)[0]) for name in data.spec.streams] == [40, 40, 4]


def test_one_log_is_split_in_time_with_no_shared_step(tmp_path):
    data, said = load(
        write_log(tmp_path / "log.csv", seconds=100), window=2, hop=0.5, columns={"a": ["acc_*"], "g": ["gyro_x"]}
    )
    steps = [set(np.concatenate(list(data[name].streams["a"].real_steps()))[:, 0]) for name in SPLITS]
    assert sum(map(len, steps)) == len(set.union(*steps))
    assert all(set(data[name].labels) == {0, 1} for name in SPLITS)
    assert "overlap another split's" in said


def test_a_folder_of_logs_is_split_by_file(tmp_path):
    for name in "abc":
        write_log(tmp_path / f"{name}.csv")
    data, _ = load(tmp_path, window=5)
    assert sorted({name[0] for name in data[split].ids}.pop() for split in SPLITS) == ["a", "b", "c"]
    assert len(load(tmp_path, window=5, like=data.spec, labelled=False)[0].test) == 12


@pytest.mark.parametrize("nested", [True, False])
def test_logs_at_their_own_rates_with_a_table_of_intervals(nested, tmp_path):
    for stream, rate in (("imu", 10), ("emg", 4)):
        path = tmp_path / (f"{stream}/day1.csv" if nested else f"{stream}.csv")
        path.parent.mkdir(exist_ok=True)
        rows = [f"2024-05-01T10:00:{step / rate:06.3f},{step}" for step in range(20 * rate)]
        path.write_text("\n".join(["timestamp,value", *rows[::-1]]))
    rows = [
        f"{'day1,' * nested}2024-05-01 10:00:{a:02},2024-05-01 10:00:{b:02},{c}"
        for a, b, c in ((1, 6, "x"), (8, 9, "y"))
    ]
    (tmp_path / "labels.csv").write_text("\n".join([f"{'recording,' * nested}start,end,label", *rows]))
    data, said = load(tmp_path, window=2, split="train")
    assert joined(data, "labels") == [0, 0, 1]
    same(samples(data, "imu"), [np.arange(a, b)[:, None] for a, b in ((10, 30), (30, 50), (80, 90))])
    same(samples(data, "emg"), [np.arange(a, b)[:, None] for a, b in ((4, 12), (12, 20), (32, 36))])
    assert "does not fill a window, and is left out: 1." in said
    aligned, _ = load(tmp_path, align_to="emg", split="train")
    assert samples(aligned, "imu")[0][:2, 0] == pytest.approx([10.8, 13.2], abs=1e-3)
