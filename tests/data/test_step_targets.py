import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_mmfusion as mmf
from tests.data.layouts import joined, load, same, samples, write_push
from tests.helpers import close, normal, randomize, small

TASK = {"task": "sequence_regression"}


@given(
    st.lists(st.lists(st.booleans(), min_size=6, max_size=6).filter(any), min_size=1, max_size=12), st.integers(1, 5)
)
def test_a_target_stays_with_its_step(masks, batch_size):
    mask = np.array(masks)
    values = np.where(mask, np.arange(1.0, mask.size + 1).reshape(mask.shape), np.nan)[..., None]
    train = mmf.data.from_arrays({"a": values}, -values, masks={"a": mask}, split=["train"] * len(mask), **TASK).train
    assert train.target_rows()[:, 0].tolist() == (-values[mask])[:, 0].tolist()
    for inputs, labels in train.batches(batch_size):
        assert labels.dtype == "float32"
        assert labels.tolist() == np.where(inputs["a_mask"][..., None], -inputs["a"], 0).tolist()


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([normal(3, 1), normal(4, 1)], TASK, "sample 1 must hold the same targets for each of its 5 steps"),
        ([normal(3, 1), normal(5, 2)], TASK, "sample 1 must hold the same targets"),
        ([normal(4, 1), normal(5, 1)], TASK, "Sample 0 has 3 steps, but targets for 4"),
        ([normal(3, 1), np.full((5, 1), np.inf)], TASK, "label inf of sample 1"),
        (normal(2, 5, 2), {}, "pass task='sequence_regression'"),
    ],
)
def test_bad_targets_are_named(labels, options, message):
    with pytest.raises(ValueError, match=message):
        mmf.data.from_arrays({"a": [normal(3, 2), normal(5, 2)]}, labels, split=["train"] * 2, **options)


@pytest.mark.one_backend
def test_predictions_and_metrics_stand_at_the_real_steps():
    lengths = [3, 9, 5]
    inputs = {name: [normal(n, 2, seed=seed) for n in lengths] for seed, name in enumerate("ab")}
    targets = [normal(n, 2, seed=7) for n in lengths]
    data = mmf.data.from_arrays(inputs, targets, split=["train"] * 3, **TASK)
    model = randomize(small("mfn", data))
    predicted = mmf.predict(model, data.train, batch_size=2)
    assert predicted.shape == data.train.labels.shape == (3, 9, 2)
    assert not predicted[0, 3:].any()
    close(mmf.predict(model, inputs), predicted)
    left = {name: np.pad(x[0], [(4, 0), (0, 0)])[None] for name, x in inputs.items()}
    masks = {f"{name}_mask": np.arange(7)[None] >= 4 for name in inputs}
    close(mmf.predict(model, left | masks)[0], np.pad(predicted[0, :3], [(4, 0), (0, 0)]))
    errors = np.concatenate([predicted[row, :n] - targets[row] for row, n in enumerate(lengths)])
    scores = mmf.evaluate(model, data.train)
    assert [scores["mae"], scores["mse"]] == pytest.approx([np.abs(errors).mean(), np.square(errors).mean()], abs=1e-5)


@pytest.mark.one_backend
def test_mujoco_push(tmp_path):
    for size, lengths in ((1000, [3] * 10 + [35]), (10, [16]), (300, [17, 16])):
        write_push(tmp_path / f"gentle_push_{size}.hdf5", lengths)
    data, _ = load(tmp_path)
    assert (data.spec.task, data.spec.class_names) == ("sequence_regression", ("x", "y"))
    assert data.spec.streams == {"image": 1024, "position": 3, "sensors": 7, "controls": 7}
    assert (len(data.valid), len(data.test), data.train.ids[-1]) == (1, 2, "gentle_push_1000/trajectory10")
    position, controls = samples(data, "position")[10], samples(data, "controls")[10]
    close(data.train.labels[10], 2 * position[:, :2] + 1)
    close(controls[:, :3] + controls[:, 3:6], position)
    close(controls[1:, :3], position[:-1])
    assert len(samples(data, "sensors")[0]) == 3  # no force and no contact is a reading
    windows, _ = load(tmp_path, window=16, streams=["position", "sensors"])
    same(samples(windows, "position")[10:12], [position[:16], position[16:32]])
    close(windows.train.labels[11], data.train.labels[10, 16:32])


@pytest.mark.one_backend
def test_targets_from_a_folder_and_from_a_log(tmp_path):
    for stream, scale in (("a", 1), ("b", 2), ("target", 3)):
        (tmp_path / stream).mkdir()
        for name in "pqr":
            np.save(tmp_path / stream / f"{name}.npy", scale * np.arange(1.0, 4))
    data, _ = load(tmp_path, **TASK)
    assert (list(data.spec.streams), joined(data, "labels")) == (["a", "b"], [[[3], [6], [9]]] * 3)
    rows = [f"{step / 10},{step},0,1,1,{-step}" for step in range(100)]
    (tmp_path / "log.csv").write_text("\n".join(["time,emg1,emg2,acc_x,acc_y,angle", *rows]))
    data, _ = load(tmp_path / "log.csv", label="angle", window=1, **TASK)
    assert (data.spec.streams, data.spec.class_names) == ({"emg": 2, "acc": 2}, ("angle",))
    assert data.test.labels[-1, :, 0].tolist() == (-samples(data, "emg")[-1][:, 0]).tolist()
