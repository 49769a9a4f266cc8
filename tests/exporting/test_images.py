import numpy as np
import pytest

import keras_mmfusion as mmf
from tests.exporting.support import agrees, on_tensorflow, tiny
from tests.helpers import normal

pytestmark = on_tensorflow


@pytest.mark.parametrize("file", ["model.tflite", "model.onnx"])
def test_an_artifact_takes_frames(file, tmp_path):
    model = tiny("concatenation", {"video": (9, 6, 2), "voice": 3}, plain=True)
    report = mmf.export(model, tmp_path / file)
    assert report.description["inputs"]["video"]["shape"] == ["batch", "video_steps", 9, 6, 2]
    masks = {"video_mask": np.tri(2, 3, dtype="int32"), "voice_mask": np.ones((2, 4), "int32")}
    agrees(report, model, {"video": normal(2, 3, 9, 6, 2), "voice": normal(2, 4, 3), **masks})
