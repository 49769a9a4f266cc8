import json
import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_mmfusion as mmf
from keras_mmfusion.training.callback import RecipeCallback
from keras_mmfusion.training.devices import _Several
from keras_mmfusion.training.replicas import EvenBatches
from tests.helpers import BACKEND, apart, close, normal, python, small_options, toy_data
from tests.workflows.pooled import NO_NOISE, PRELUDE, outcome, uneven_data

needs_ddp = pytest.mark.skipif(not hasattr(keras.Model, "_initialize_ddp"), reason="needs torch and Keras 3.16")
PENALTIES = (0.0, 0.3)
# A new process, because a backend splits its CPU only as it starts.
ON_TWO_DEVICES = f"""{PRELUDE}
from keras_mmfusion.training.devices import choose_devices
from keras_mmfusion.training.recipe import build_for_training
runs = [
    mmf.train("pooled", uneven_data(), devices=2, directory=f"{{sys.argv[1]}}/{{penalty}}", penalty=penalty, **NO_NOISE)
    for penalty in {PENALTIES}
]
# Then the same row on both devices, with dropout.
engine, model = choose_devices(2), build_for_training("pooled", uneven_data(), 0, NO_NOISE | {{"dropout": 0.5}})
row = {{"a": normal(1, 3, 2), "b": normal(1, 2, 1)}}
with engine.training(model, None) as replica:
    engine.callbacks(replica)[0].on_train_begin({{}})
    call = lambda inputs: replica((inputs, None), training=True)
    if keras.backend.backend() == "tensorflow":
        dropped = engine.strategy.run(lambda: call(row)).values
    else:
        dropped = call({{key: np.repeat(x, 2 if engine.takes_whole_batches else 1, 0) for key, x in row.items()}})
scores = [outcome(run).tolist() for run in runs]
predictions = mmf.predict(runs[-1], uneven_data().test).tolist()
print(json.dumps([scores, predictions, [ops.convert_to_numpy(each).ravel().tolist() for each in dropped]]))
"""


def as_under_torchrun(run):
    """Two ranks that meet at their launcher's store, as torchrun's do, but with that store on loopback only."""
    import torch

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
    shared |= {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda rank: run(env={**shared, "RANK": rank, "LOCAL_RANK": rank}), "01"))


def test_two_devices_give_the_result_of_one_and_draw_their_own_dropout(tiny_models, tmp_path, monkeypatch):
    if BACKEND == "torch" and not hasattr(keras.Model, "_initialize_ddp"):
        pytest.skip("needs Keras 3.16")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = partial(python, "-c", ON_TWO_DEVICES, tmp_path)
    processes = as_under_torchrun(run) if BACKEND == "torch" else [run()]
    assert [process.returncode for process in processes] == [0] * len(processes), processes[0].stderr[-3000:]
    assert ["Keeping epoch" in process.stdout for process in processes] == [True, False][: len(processes)]

    alone = [mmf.train("pooled", uneven_data(), penalty=penalty, verbose=0, **NO_NOISE) for penalty in PENALTIES]
    apart(*map(outcome, alone))
    results = [json.loads(process.stdout.splitlines()[-1]) for process in processes]
    for scores, predictions, _ in results:
        close(np.array(scores), np.array(list(map(outcome, alone))))
        close(np.array(predictions), mmf.predict(alone[-1], uneven_data().test))
    apart(*(np.array(row) for _, _, dropped in results for row in dropped))
    saved = keras.saving.load_model(tmp_path / "0.3" / "model.keras")
    close(outcome(saved), outcome(alone[-1]))
    assert saved.training_record["devices"] == 2


def step_targets():
    """Ragged rows with a target at every step, whose loss is the model's own."""
    mask = np.arange(5) < 2 + np.arange(20)[:, None] % 4
    inputs, split = {"a": normal(20, 5, 2), "b": normal(20, 5, 3)}, ["train"] * 13 + ["valid"] * 7
    options = {"masks": dict.fromkeys(inputs, mask), "task": "sequence_regression", "aligned": True}
    return mmf.data.from_arrays(inputs, inputs["a"].cumsum(axis=1), split=split, **options)


@needs_ddp
def test_torch_starts_its_own_processes_and_resumes_a_run_of_one_device(tmp_path, tmp_path_factory, monkeypatch):
    import torch

    if torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs, or none")
    settings = {"epochs": 3, "batch_size": 6, "verbose": 0, **small_options("mfn"), **NO_NOISE}
    data = step_targets()
    straight = mmf.train("mfn", data, **settings)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RecipeCallback, "on_train_batch_end", lambda self, *_, **__: 1 / (1 - len(self.history)))
        mmf.train("mfn", data, directory=tmp_path, **settings)
    (scratch := tmp_path_factory.mktemp("scratch") / "my files %20#?é").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    shared = mmf.train("mfn", data, directory=tmp_path, devices=2, **settings)
    close(before := outcome(shared), outcome(straight), 1e-3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["curves.png", "model.keras", "run.json"]
    assert not torch.distributed.is_initialized()
    for model in (shared, straight):  # an ordinary model again, with the optimiser's state
        model.fit(data.train.batches(shuffle=False), verbose=0)
    apart(outcome(shared), before)
    close(outcome(shared), outcome(straight), 1e-3)


@needs_ddp
def test_a_process_that_dies_is_reported_and_not_waited_for(monkeypatch):
    from keras_mmfusion.training.process_group import process_group

    dying = [sys.executable, "-c", "raise SystemExit('No memory left')"]
    start = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda command, **options: start(dying, **options))
    expected = pytest.raises(ChildProcessError, match=r"ended with status 1\. No memory left")
    with expected, process_group(2, os.getpid):
        pass


@pytest.mark.one_backend
@given(rows=st.integers(1, 19), count=st.integers(2, 8), whole=st.booleans())
def test_the_shares_of_a_batch_are_equal_and_weigh_each_row_once(rows, count, whole):
    batches = uneven_data().train.select(np.arange(rows)).batches(32, shuffle=False)
    shares = [EvenBatches(batches, count, whole, rank)[0] for rank in range(count)]
    assert len({len(labels) for _, labels, _ in shares}) == 1
    values = np.concatenate([inputs["a"][:, 0, 0] for (inputs, _), _, _ in shares])
    weights = np.concatenate([weights * growth for (_, growth), _, weights in shares])
    expected = batches[0][0]["a"][:, 0, 0].mean()
    assert np.mean(values * weights) == pytest.approx(expected, abs=1e-5)
    assert values.mean() == pytest.approx(expected, abs=1e-5) if whole else len(values) < rows + count


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("options", "message"),
    [({"devices": 0}, "`devices` must be a positive"), ({"devices": 100_000}, "`devices` is 100000, but")],
)
def test_impossible_devices_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        mmf.train("mfn", toy_data(), **options)


@needs_ddp
def test_the_devices_must_divide_the_batch(monkeypatch):
    monkeypatch.setattr(_Several, "require", lambda *_: None)  # however few this machine has
    with pytest.raises(ValueError, match="`batch_size` must be a multiple of 2, but is 7"):
        mmf.train("mfn", toy_data(), devices=2, batch_size=7)
