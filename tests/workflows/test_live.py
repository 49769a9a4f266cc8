import gc
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import keras_mmfusion as mmf
from tests.helpers import close, normal, randomize, small
from tests.workflows.signals import log, model_of, same_rows, sensor, sensors, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def pairs(frames):
    return {name: (frame["time"].to_numpy(), frame.to_numpy()[:, 1:]) for name, frame in frames.items()}


def paused(frames, start, end):
    return {name: own[(own["time"] < start) | (own["time"] >= end)] for name, own in frames.items()}


JITTERY = {"seconds": 12, "start": 1.7e9, "jitter": 0.2}
# The layout and options of the model's data, the signal, and the hop.
CASES = {
    "own rates": ("files", {}, sensors(**JITTERY), 0.3),
    "a pause": ("files", {}, paused(sensors(seconds=12), 3.1, 8.2), 2.5),
    "a late sensor": ("files", {}, sensors(seconds=12) | {"acc": sensor("acc", 20, 4, start=5.01)}, None),
    "no gyro": ("files", {}, {"acc": sensor("acc", 20, 12)}, None),
    "other rates": ("files", {}, paused(sensors({"acc": 8, "gyro": 33}, seconds=12), 5, 6.3), None),
    "averaged": ("files", {"align_to": "gyro"}, sensors(seconds=12) | {"acc": sensor("acc", 20, 12, 0.02)}, None),
    "one log": ("log", {}, sensors({"acc": 20, "gyro": 20}, **JITTERY), None),
    "joined": ("log", {}, sensors({"acc": 20, "gyro": 5}, **JITTERY), None),
    "joined and slowed": ("log", {}, sensors({"acc": 50, "gyro": 7}, seconds=12), None),
}


@pytest.mark.one_backend
@pytest.mark.parametrize("name", CASES)
@settings(max_examples=6, phases=[Phase.generate])
@given(st.integers(0, 2**32), st.sampled_from([20, 1, 3, 150]))
def test_any_chunks_in_any_order_give_the_rows_of_timeline(name, seed, largest):
    random = np.random.default_rng(seed)
    layout, reading, frames, hop = CASES[name]
    model, streams = model_of(layout, **reading), pairs(frames)
    live, sent, rows = mmf.live(model, hop=hop, wait=20), dict.fromkeys(streams, 0), []
    while left := [key for key in sent if sent[key] < len(streams[key][0])]:
        chunk = {}
        for key in map(str, random.choice(left, random.integers(1, len(left) + 1), replace=False)):
            steps = slice(sent[key], sent[key] + random.integers(largest + 1))
            chunk[key], sent[key] = tuple(x[steps] for x in streams[key]), steps.stop
        rows += live.push(chunk)
    same_rows(pd.DataFrame(rows + live.finish()), mmf.timeline(model, frames, hop=hop))


def test_a_row_comes_with_the_step_that_completes_its_window(tmp_path):
    model, frame = model_of("log"), log(seconds=5)
    live, step = mmf.live(model), np.zeros(4, "float32")
    rows = {}
    for index, step[:] in enumerate(frame.to_numpy()[:, 1:]):
        if found := live.push({"acc": step[:2], "gyro": step[2:]}):
            (rows[index],) = found
    assert list(rows) == [39, 59, 79, 99] and live.finish() == []
    same_rows(pd.DataFrame(list(rows.values())), mmf.timeline(model, write(frame, tmp_path / "recording.csv")))


@pytest.mark.one_backend
@pytest.mark.parametrize("clock", ["ms", "dates"])
def test_data_frames_keep_their_clock_and_a_finished_object_starts_anew(clock):
    model, frame = model_of("log"), log(seconds=5)
    times = frame.pop("time")
    if clock == "ms":
        frame["time_ms"] = (1000 * times).round()
    else:
        frame.index = pd.Timestamp("2024-03-31 01:59:58", tz="Europe/Oslo") + pd.to_timedelta(times, unit="s")
    live = mmf.live(model)
    for size in (7, 64):
        rows = [row for first in range(0, len(frame), size) for row in live.push(frame[first : first + size])]
        same_rows(pd.DataFrame(rows + live.finish()), mmf.timeline(model, frame))


@pytest.mark.one_backend
def test_targets_at_every_step_come_once_each():
    inputs = {name: normal(8, 40, 2, seed=len(name)) for name in ("acc", "gyro")}
    data = mmf.data.from_arrays(inputs, normal(8, 40, 1), task="sequence_regression", aligned=True)
    model, frame, options = randomize(small("lf_lstm", data)), log(seconds=5), {"window": 2, "hop": 0.5}
    live = mmf.live(model, **options)
    rows = [row for first in range(0, 100, 13) for row in live.push(frame[first : first + 13])]
    same_rows(pd.DataFrame(rows + live.finish()), mmf.timeline(model, frame, **options))


@pytest.mark.one_backend
def test_images_come_one_at_a_time():
    streams = {"camera": normal(8, 4, 8, 8, 1), "acc": normal(8, 20, 2)}
    model = small("lf_lstm", mmf.data.from_arrays(streams, np.arange(8) % 2))
    live = mmf.live(model, window=2, rate={"camera": 2, "acc": 10})
    rows = live.push({"acc": streams["acc"][0]})
    rows += [row for image in streams["camera"][0] for row in live.push({"camera": image})]
    close(np.array([row.confidence for row in rows]), mmf.predict(model, streams)[:1].max(axis=1))


@pytest.mark.one_backend
def test_a_silent_sensor_is_waited_for_only_so_long():
    streams, live = pairs(sensors(seconds=8)), mmf.live(model_of("files"), wait=3)
    rows = live.push({"acc": streams["acc"]})
    assert [(row.end, row.flags) for row in rows] == [(end, "gyro: missing") for end in (2, 3, 4)]
    with pytest.warns(UserWarning, match="came after their window"):
        assert [row.coverage for row in live.push({"gyro": streams["gyro"]})] == [1, 1, 1]
    with pytest.raises(ValueError, match="Times must rise"):
        live.push({"acc": streams["acc"]})


@pytest.mark.one_backend
def test_memory_does_not_grow():
    live, values, held = mmf.live(model_of("files"), hop=100), normal(20_000, 2), []
    tracemalloc.start()
    for chunk in range(8):
        assert live.push({"acc": (1000 * chunk + np.arange(20_000) / 20, values)})
        if chunk in (3, 7):
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < values.nbytes / 4
