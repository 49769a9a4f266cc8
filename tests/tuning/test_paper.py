"""The tutorial takes minutes as it is written, so here it runs on a sliver of its data."""

import re
from pathlib import Path

import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.data.folds import pooled

pytestmark = pytest.mark.one_backend


def test_the_tutorial_makes_its_tables_and_plots(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "tutorials" / "paper.md").read_text()
    (script,) = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    watch = mmf.data.load("watch")
    samples = pooled(watch.train, watch.valid, watch.test)
    _, rows = np.unique([samples.groups, samples.labels], axis=1, return_index=True)
    streams = {name: stream.padded(rows, 200)[0][:, :12] for name, stream in samples.streams.items()}
    sliver = mmf.data.from_arrays(streams, samples.labels[rows], groups=samples.groups[rows])
    monkeypatch.setattr(mmf.data, "load", lambda name: sliver)
    monkeypatch.chdir(tmp_path)
    exec(re.sub(r"(epochs\W+)10", r"\g<1>1", script.replace('"folds": 5', '"folds": 2')), {"__name__": "paper"})
    for name, rows in (
        ("main", ["CrossGate", "MFN", "MiniRocket"]),
        ("ablation", ["CrossGate", "no gate", "no encoders"]),
    ):
        assert re.findall(r"^(.*?) & 0", Path(f"paper/{name}.tex").read_text(), re.MULTILINE) == rows
    assert all(Path(f"paper/{name}.png").read_bytes().startswith(b"\x89PNG") for name in ("curves", "robustness"))
