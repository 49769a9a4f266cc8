"""MEx's depth and pressure frames as images, against the same frames flattened: python -m results.images"""

from functools import partial
from itertools import product
from typing import Any

import numpy as np

import keras_mmfusion as mmf
from keras_mmfusion.data import Dataset
from keras_mmfusion.data.splitting import SPLITS
from keras_mmfusion.training.run_folder import write_json
from results import datasets, tables
from results.records import RECORDS, run_once

_FRAMES = {"depth": (12, 16, 1), "mat": (32, 16, 1)}
_EVERY = 3
_SEEDS = (0, 1, 2)


def mex(as_images: bool) -> Dataset:
    files = [dict(np.load(datasets.source("mex") / f"{split}.npz")) for split in SPLITS]
    inputs = {
        name: [
            steps[:length:_EVERY].reshape(-1, *(frame if as_images else steps.shape[1:]))
            for file in files
            for steps, length in zip(file[name], file[f"{name}_lengths"], strict=True)
        ]
        for name, frame in _FRAMES.items()
    }
    labels = [file["label"] for file in files]
    return mmf.data.from_arrays(inputs, np.concatenate(labels), split=np.repeat(SPLITS, list(map(len, labels))))


def train(data: Dataset, seed: int) -> dict[str, Any]:
    model = mmf.train("concatenation", data, seed=seed, verbose=0)
    scores = {split: mmf.evaluate(model, data[split]) for split in ("valid", "test")}
    return {"seed": seed, "parameters": model.count_params(), **scores}


def main() -> None:
    forms, kept = {"images": mex(True), "flattened": mex(False)}, datasets.KEPT / "runs" / "images"
    rows: dict[str, list[dict[str, Any]]] = {form: [] for form in forms}
    for seed, form in product(_SEEDS, forms):
        rows[form].append(run_once(kept / f"{form} {seed}.json", partial(train, forms[form], seed)))
    write_json(RECORDS / "images.json", rows)
    for form, runs in rows.items():
        print(form, *(f"{split} {tables.over(runs, split, 'accuracy')}" for split in ("valid", "test")), sep=", ")


if __name__ == "__main__":
    main()
