"""Trains every row of docs/results.md with no option set, and rewrites its tables. It resumes if interrupted.

    python -m results.suite                                  # everything
    python -m results.suite --sets watch --rows mfn --seeds 0

The peers run in an environment of their own, which is made on first use.
"""

import argparse
import gc
import json
import subprocess
import sys
import tempfile
import time
import venv
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_mmfusion as mmf
from keras_mmfusion import metrics
from keras_mmfusion.data import Dataset
from keras_mmfusion.training.calibration import calibrate
from keras_mmfusion.training.run_folder import write_json
from keras_mmfusion.zoo import FusionModel
from results import datasets, known_answers, tables
from results.records import AEON, MAIN, MERGED, RECORDS, ROOT, SENSORS, SUITE, TREES, UEA, read_records

_WORK = datasets.KEPT / "runs" / "suite"
_PEER = ROOT / "benchmarks" / ".peer" / "aeon"
_OURS = ("gramformer", "mfn", "mult", "concatenation", "minirocket", "auto")
ROWS = (
    dict.fromkeys([*SUITE, "ieee_ppg"], (*_OURS, AEON, TREES))
    | dict.fromkeys(UEA, (*_OURS, AEON, TREES, MERGED))
    | dict.fromkeys(SENSORS, (*MAIN, "auto"))
    | dict.fromkeys(["mosi", "ravdess", *known_answers.TASKS], MAIN)
)


def folder_of(name: str) -> Path:
    return datasets.source(f"suite/{name}")


def load(name: str) -> Dataset:
    with warnings.catch_warnings(action="ignore"):
        if name in known_answers.TASKS:
            return known_answers.load(name)
        return datasets.load(name) if name in datasets.NAMES else mmf.data.load(folder_of(name))


def merged(data: Dataset) -> Dataset:
    """The validation samples join the training split, as in the published figures."""
    splits = data.train, data.valid, data.test
    inputs = {name: [x for split in splits for x in split.streams[name].real_steps()] for name in data.spec.streams}
    names = np.repeat(["train", "train", "test"], [len(split) for split in splits])
    return mmf.data.from_arrays(inputs, np.concatenate([split.labels for split in splits]), split=names)


def data_for(name: str, row: str) -> Dataset:
    return merged(load(name)) if row == MERGED else load(name)


def trained(name: str, row: str, seed: int) -> FusionModel:
    """It trains only once: a second call loads the run."""
    # Where "auto" keeps its members, so that it need not train those again that it shares with other rows.
    blend, data = _WORK / name / f"{'merged' if row == MERGED else 'auto'}-{seed}", data_for(name, row)
    if row in ("auto", MERGED):
        return mmf.train("auto", data, seed=seed, directory=blend, verbose=0)
    # A blend's members are not calibrated, so that last step of `train` is taken here.
    model = mmf.train(row, data, seed=seed, directory=blend / "members" / row, verbose=0, calibrate=False)
    calibrate(model, data.valid)
    return model


def ours(name: str, row: str, seed: int) -> dict[str, Any]:
    data, model = data_for(name, row), trained(name, row, seed)
    scores = {split: mmf.evaluate(model, data[split]) for split in ("valid", "test") if len(data[split])}
    seconds = round(sum(epoch["seconds"] for epoch in model.training_record["history"]), 1)
    cost = {"parameters": model.count_params(), "seconds": seconds, "backend": keras.backend.backend()}
    return {**scores, **cost, **({"made_of": model.describe()} if row in ("auto", MERGED) else {})}


def peer_python() -> Path:
    if not (_PEER / "installed").exists():
        venv.create(_PEER, with_pip=True)
        subprocess.run([_PEER / "bin" / "pip", "install", "--quiet", "aeon~=1.7.0"], check=True)
        (_PEER / "installed").touch()
    return _PEER / "bin" / "python"


def theirs(name: str, row: str, seed: int) -> dict[str, Any]:
    command = [
        peer_python(),
        ROOT / "results" / "suite_peers.py",
        folder_of(name),
        "minirocket" if row == AEON else row,
    ]
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.run([*command, str(seed), output := Path(folder, "predictions.npy")], check=True)
        seconds, (truth, predicted) = round(time.perf_counter() - started, 1), np.load(output)
    quantities = truth.dtype.kind == "f"
    scores = (
        metrics.regression(truth[:, None], predicted[:, None])
        if quantities
        else metrics.classification(truth, predicted)
    )
    return {"test": scores, "seconds": seconds}


def measured(name: str, row: str, seed: int) -> dict[str, Any]:
    if not (path := _WORK / name / f"{row} {seed}.json").exists():
        started = time.perf_counter()
        write_json(path, {"seed": seed, **(theirs if row in (AEON, TREES) else ours)(name, row, seed)})
        print(f"{name}, {row}, seed {seed}: {time.perf_counter() - started:.0f} s", flush=True)
        if "jax" in sys.modules:
            sys.modules["jax"].clear_caches()
        gc.collect()
    return json.loads(path.read_text())


def write_records() -> None:
    """Each run that was made here replaces the recorded one of its seed."""
    records = read_records("suite")
    for name, rows in ROWS.items():
        for row in rows:
            if runs := [json.loads(path.read_text()) for path in (_WORK / name).glob(f"{row} [0-9]*.json")]:
                by_seed = {run["seed"]: run for run in [*records.setdefault(name, {}).get(row, ()), *runs]}
                records[name][row] = [by_seed[seed] for seed in sorted(by_seed)]
    write_json(RECORDS / "suite.json", records)
    tables.write_all()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sets", nargs="*", choices=ROWS, default=list(ROWS))
    parser.add_argument("--rows", nargs="*", default=[*_OURS, AEON, TREES, MERGED])
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    for seed, name, row in product(arguments.seeds, arguments.sets, arguments.rows):
        if row in ROWS[name]:
            measured(name, row, seed)
    write_records()


if __name__ == "__main__":
    main()
