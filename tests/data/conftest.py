import numpy as np
import pytest

from tests.data.layouts import Clips


@pytest.fixture(scope="session")
def clips():
    """Twelve word-aligned clips from six videos, with a word and a face lost here and there."""
    random = np.random.default_rng(0)
    lengths = [3, 7, 5, 8, 2, 6, 4, 8, 3, 5, 7, 1]
    widths = {"text": 300, "audio": 5, "vision": 20}
    streams = {name: [random.normal(size=(n, w)).astype("float32") for n in lengths] for name, w in widths.items()}
    streams["text"][1][3] = streams["vision"][2][2] = 0
    labels = np.linspace(-3, 3, 12).astype("float32")
    return Clips(streams, labels, [(f"video{row // 2}", row % 2) for row in range(12)], [8, 2, 2], steps=8)
