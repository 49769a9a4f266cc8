"""Where the recorded runs are: for each data set, each row of its table with a result for each seed."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_mmfusion.training.run_folder import write_json

ROOT = Path(__file__).parents[1]
RECORDS = ROOT / "results" / "records"
ZOO = ROOT / "zoo"
MAIN = ("mult", "mfn", "gramformer")
UEA = ("racket_sports", "natops", "handwriting", "lsst")
SUITE = (*UEA, "hapt", "weda_fall", "e4_sessions", "icu_mortality", "hydraulic_valve", "skab_pump", "icub_grasp")
SENSORS = ("watch", "mex", "dsads")
AEON, TREES, MERGED = "aeon", "trees", "merged"


def run_once(path: Path, job: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not path.exists():
        started = time.process_time()
        result = job()
        write_json(path, {**result, "cpu_seconds": round(time.process_time() - started)})
    return json.loads(path.read_text())


def read_records(name: str) -> dict[str, Any]:
    path = RECORDS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}
