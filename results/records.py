"""Where the recorded runs are: for each data set, each row of its table with a result for each seed."""

import json
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RECORDS = ROOT / "results" / "records"
ZOO = ROOT / "zoo"
MAIN = ("mult", "mfn", "gramformer")
UEA = ("racket_sports", "natops", "handwriting", "lsst")
SUITE = (*UEA, "hapt", "weda_fall", "e4_sessions", "icu_mortality", "hydraulic_valve", "skab_pump", "icub_grasp")
SENSORS = ("watch", "mex", "dsads")
AEON, TREES, MERGED = "aeon", "trees", "merged"


def read_records(name: str) -> dict[str, Any]:
    path = RECORDS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}
