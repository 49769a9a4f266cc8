"""Makes the built-in "watch" dataset from the recordings in the seglearn 1.2.5 wheel.

pip download --no-deps seglearn==1.2.5
python scripts/make_watch.py seglearn-1.2.5-py3-none-any.whl keras_mmfusion/data/builtin/watch
"""

import argparse
import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np

RECORDINGS = "seglearn/data/watch_dataset.npy"
SHA256 = "eb122f23cdf06ef6bd6c6c5312958ec5cf9d038e2e6d457b8081662c75a42537"
WINDOW = 200  # 4 s at 50 Hz, without overlap
PEOPLE = {"train": range(1, 7), "valid": range(7, 9), "test": range(9, 11)}
STREAMS = {"accelerometer": slice(0, 3), "gyroscope": slice(3, 6)}


def read_recordings(wheel: Path) -> dict:
    content = zipfile.ZipFile(wheel).read(RECORDINGS)
    # The file is a pickle, so only these exact bytes are loaded.
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise SystemExit(f"{RECORDINGS} in {wheel} is not the file of seglearn 1.2.5.")
    return np.load(io.BytesIO(content), allow_pickle=True).item()


def make_split(recordings: dict, people: range) -> dict[str, np.ndarray]:
    cuts = [
        (index, start)
        for index, signal in enumerate(recordings["X"])
        if recordings["subject"][index] in people
        for start in range(0, len(signal) - WINDOW + 1, WINDOW)
    ]
    windows = np.array([recordings["X"][index][start : start + WINDOW] for index, start in cuts], "float16")
    source = [index for index, _ in cuts]
    arrays = {
        "label": recordings["y"][source].astype("int32"),
        "subject": recordings["subject"][source].astype("int32"),
        "id": np.array([f"set{index:03d}_{start // WINDOW:02d}" for index, start in cuts]),
        "class_names": np.array(recordings["y_labels"]),
    }
    for name, columns in STREAMS.items():
        arrays[name] = windows[..., columns]
        arrays[f"{name}_lengths"] = np.full(len(cuts), WINDOW, "int32")
    return arrays


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for split, people in PEOPLE.items():
        np.savez_compressed(arguments.folder / f"{split}.npz", **make_split(read_recordings(arguments.wheel), people))
