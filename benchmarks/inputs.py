"""The sizes and arrays that both sides get."""

import os
from pathlib import Path

import numpy as np

MULT_WIDTHS = {"text": 300, "audio": 74, "vision": 35}
MFN_WIDTHS = {"text": 300, "audio": 5, "vision": 20}
MULT_BATCH = 24
ALIGNED_STEPS = {"text": 50, "audio": 50, "vision": 50}
UNALIGNED_STEPS = {"text": 50, "audio": 375, "vision": 500}
FRAME_RATES = {"audio": 12.5, "vision": 15}

Arrays = dict[str, np.ndarray]


def widths_for(model: str) -> dict[str, int]:
    if model in ("self_mm", "misa"):  # BERT's features, which stand in for BERT on both sides
        return {**MFN_WIDTHS, "text": 768}
    return MULT_WIDTHS if model in ("mult", "gramformer") else MFN_WIDTHS


def dense(widths: dict[str, int], samples: int, steps: int) -> tuple[Arrays, np.ndarray]:
    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal((samples, steps, width), "float32") for name, width in widths.items()}
    return inputs, random.standard_normal((samples, 1), "float32")


def for_model(model: str, samples: int, steps: int) -> tuple[Arrays, np.ndarray]:
    """The peer's TFN and LMF take audio and vision already averaged, so both sides get one step of them."""
    arrays, labels = dense(widths_for(model), samples, steps)
    if model in ("tfn", "lmf"):
        arrays |= {name: arrays[name][:, :1].copy() for name in ("audio", "vision")}
    return arrays, labels


def mosi(split: str, aligned: bool) -> tuple[dict[str, list[np.ndarray]], np.ndarray]:
    """MOSI's words and labels, with random audio and vision as long as the real ones."""
    arrays = np.load(Path(os.environ["MMFUSION_SHARED"], "data", "mosi", f"{split}.npz"))
    words = np.minimum(arrays["text_lengths"], 50)
    seconds = arrays["interval"][:, 1] - arrays["interval"][:, 0]
    random = np.random.default_rng(0)
    inputs = {"text": [x[:n].astype("float32") for x, n in zip(arrays["text"], words, strict=True)]}
    for name, rate in FRAME_RATES.items():
        lengths = words if aligned else np.clip(np.round(seconds * rate), 1, UNALIGNED_STEPS[name]).astype(int)
        inputs[name] = [random.standard_normal((n, MULT_WIDTHS[name]), "float32") for n in lengths]
    return inputs, arrays["label"][:, None]


def left_padded(inputs: dict[str, list[np.ndarray]], steps: dict[str, int], rows: slice = slice(None)) -> Arrays:
    return {
        name: np.stack([np.pad(x, [(steps[name] - len(x), 0), (0, 0)]) for x in samples[rows]])
        for name, samples in inputs.items()
    }
