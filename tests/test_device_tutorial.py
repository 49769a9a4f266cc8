"""Follows docs/tutorials/device.md to its end, with the loop in a process that cannot import Keras."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.workflows.signals import same_rows

TUTORIALS = Path(__file__).parent.parent / "docs" / "tutorials"
NOT_ON_THE_DEVICE = ["keras", "keras_mmfusion", "tensorflow", "torch", "jax", "pandas"]


def blocks(page):
    return re.findall(r"^```py.*?\n(.*?)^```", (TUTORIALS / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.one_backend
def test_the_timeline_the_live_object_and_the_tflite_loop_agree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, (*steps, loop, check) = {}, blocks("device.md")
    for code in [blocks("sensors.md")[0], *steps]:
        exec(code, names)
    script = f"import sys; sys.modules.update(dict.fromkeys({NOT_ON_THE_DEVICE}))\n{loop}"
    with open("new.csv") as readings, open("device.csv", "w") as rows:
        subprocess.run([sys.executable, "-c", script], stdin=readings, stdout=rows, check=True)
    exec(check, names)
    table = names["table"]
    assert table["prediction"].nunique() > 3 and names["device"]["end"].tolist() == table["end"].tolist()
    same_rows(pd.DataFrame(names["rows"]).assign(recording=table["recording"]), table)
