"""What starting from a preset gains on a small training set: python -m results.transfer"""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import keras_mmfusion as mmf
from keras_mmfusion.data import Dataset, Split
from keras_mmfusion.data.splitting import SPLITS
from keras_mmfusion.training.run_folder import write_json
from results import datasets, tables
from results.records import MAIN, RECORDS, ZOO, run_once

_SEEDS = (0, 1, 2)
_SAMPLES_A_CLASS = 8


def watch_as_mex() -> Dataset:
    """The watch's accelerometer under the name, and at the rate, of MEx's wrist."""
    splits = [datasets.load("watch")[name] for name in SPLITS]
    inputs = {
        new: [x.reshape(-1, 5, 3).mean(axis=1) for split in splits for x in split.streams[old].real_steps()]
        for new, old in {"wrist": "accelerometer", "gyroscope": "gyroscope"}.items()
    }
    labels = np.array(splits[0].spec.class_names)[np.concatenate([split.labels for split in splits])]
    return mmf.data.from_arrays(inputs, labels, split=np.repeat(SPLITS, list(map(len, splits))))


def java_as_ravdess() -> Dataset:
    extractors = mmf.zoo.mfn(weights=ZOO / "ravdess").spec.extractors
    return mmf.extract(datasets.source("java_sed") / "labels.csv", extractors, verbose=False)


def few_of(split: Split, random: np.random.Generator) -> Split:
    classes = (np.flatnonzero(split.labels == label) for label in np.unique(split.labels))
    return split.select(np.concatenate([random.permutation(rows)[:_SAMPLES_A_CLASS] for rows in classes]))


def train(name: str, data: Dataset, preset: str | None, seed: int) -> dict[str, Any]:
    random = np.random.default_rng(seed)
    few = replace(data, train=few_of(data.train, random), valid=few_of(data.valid, random))
    with warnings.catch_warnings(action="ignore"):
        weights = {"weights": ZOO / preset} if preset else {}
        model = mmf.train(name, few, seed=seed, epochs=20, batch_size=8, verbose=0, **weights)
    return {"seed": seed, "pretrained": bool(preset), "test": mmf.evaluate(model, data.test)}


def main() -> None:
    rows = {}
    for preset, title, make in (("mex", "watch", watch_as_mex), ("ravdess", "Java-SED", java_as_ravdess)):
        data = make()
        for name in MAIN:
            rows[f"{preset} to {title}: {name}"] = [
                run_once(
                    datasets.KEPT / "runs" / "transfer" / f"{title} {name} {start} {seed}.json",
                    partial(train, name, data, start, seed),
                )
                for start in (None, preset)
                for seed in _SEEDS
            ]
    write_json(RECORDS / "transfer.json", rows)
    tables.write_all()


if __name__ == "__main__":
    main()
