"""MOSI with a larger frozen encoder, and RAVDESS on its published folds of actors: python -m results.published"""

import csv
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import keras_mmfusion as mmf
from keras_mmfusion.data import Dataset
from keras_mmfusion.data.folds import pooled, with_validation
from keras_mmfusion.training.run_folder import write_json
from results import datasets, tables
from results.records import RECORDS, run_once

_SEEDS = (0, 1, 2)
# The sentences on each side that count as context.
_NEIGHBOURS = 5


@cache
def large() -> Dataset:
    text = mmf.features.Text("FacebookAI/roberta-large", layer=18, lowercase=True)
    return datasets.kept("mosi_large", lambda: datasets.mosi(text))


@cache
def with_context() -> Dataset:
    """Adds a stream of the mean features of the nearby sentences of the same video, and so of the same split."""
    splits = large().train, large().valid, large().test
    inputs = {name: [x for split in splits for x in split.streams[name].real_steps()] for name in large().spec.streams}
    videos, _, numbers = np.char.rpartition(np.concatenate([split.ids for split in splits]).astype(str), "_").T
    means, numbers = np.stack([x.mean(axis=0) for x in inputs["text"]]), numbers.astype(int)
    apart = np.abs(numbers[:, None] - numbers)
    near = (videos[:, None] == videos) & (apart > 0) & (apart <= _NEIGHBOURS)
    inputs["context"] = [means[rows].mean(axis=0, keepdims=True) if rows.any() else None for rows in near]
    names = np.repeat([split.name for split in splits], list(map(len, splits)))
    return mmf.data.from_arrays(inputs, np.concatenate([split.labels for split in splits]), split=names, sentiment=True)


def on_mosi(model: str, data: Any, seed: int) -> dict[str, Any]:
    trained = mmf.train(model, data(), seed=seed, verbose=0)
    return {"seed": seed, **{split: mmf.evaluate(trained, data()[split]) for split in ("valid", "test")}}


def on_ravdess(model: str, seed: int) -> dict[str, Any]:
    """The test score is the mean of the five folds', as in the paper. Some of the other actors validate."""
    with (datasets.source("ravdess") / "labels.csv").open(newline="") as file:
        fold_of = {Path(row["file"]).stem: row["fold"] for row in csv.DictReader(file)}
    data = datasets.load("ravdess")
    clips = pooled(data.train, data.valid, data.test)
    folds, scores = np.array([fold_of[name] for name in clips.ids.tolist()]), []
    for fold in np.unique(folds):
        rest = with_validation(clips.select(np.flatnonzero(folds != fold)), seed)
        part = replace(rest, test=clips.select(np.flatnonzero(folds == fold), "test"))
        scores.append(mmf.evaluate(mmf.train(model, part, seed=seed, verbose=0), part.test)["accuracy"])
    return {"seed": seed, "folds": scores, "test": {"accuracy": float(np.mean(scores))}}


JOBS = {
    "text alone": partial(on_mosi, "single_stream", large),
    "gramformer": partial(on_mosi, "gramformer", large),
    "gramformer with context": partial(on_mosi, "gramformer", with_context),
    "ravdess": partial(on_ravdess, "gramformer"),
    "ravdess auto": partial(on_ravdess, "auto"),
}


def result(row: str, seed: int) -> dict[str, Any]:
    return run_once(datasets.KEPT / "runs" / "published" / f"{row} {seed}.json", partial(JOBS[row], seed))


def main() -> None:
    rows = {row: [result(row, seed) for seed in _SEEDS] for row in JOBS}
    write_json(RECORDS / "published.json", rows)
    tables.write_all()


if __name__ == "__main__":
    main()
