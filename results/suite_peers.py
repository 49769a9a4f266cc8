"""aeon's MiniRocket, and trees on summary statistics, on one set of the suite. It imports nothing of ours.

    python results/suite_peers.py FOLDER minirocket|trees SEED OUTPUT.npy

It trains on train.npz, and saves the labels of test.npz with its predictions for them.
"""

import sys
from pathlib import Path

import numpy as np

_MOST_STEPS = 400


def streams_of(file: dict[str, np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(file[key.removesuffix("_lengths")], file[key]) for key in sorted(file) if key.endswith("_lengths")]


def stacked(file: dict[str, np.ndarray], train: dict[str, np.ndarray]) -> np.ndarray:
    """[samples, channels, steps]: every stream standardised, and resampled to one length. A missing one is zero."""
    steps, channels = min(max(9, *(lengths.max() for _, lengths in streams_of(train))), _MOST_STEPS), []
    for (values, lengths), (known, known_lengths) in zip(streams_of(file), streams_of(train), strict=True):
        real = known[np.arange(known.shape[1]) < known_lengths[:, None]].astype("float32")
        last, rows = np.maximum(lengths - 1, 0)[:, None], np.arange(len(values))[:, None]
        place = np.linspace(0, 1, steps) * last
        low, share = place.astype(int), (place % 1)[..., None]
        resampled = values[rows, low] * (1 - share) + values[rows, np.minimum(low + 1, last)] * share
        channels.append((resampled - real.mean(axis=0)) / (real.std(axis=0) + 1e-8) * (lengths > 0)[:, None, None])
    return np.concatenate(channels, axis=2).transpose(0, 2, 1).astype("float32")


def statistics(x: np.ndarray) -> np.ndarray:
    change = np.diff(x, axis=2)
    parts = [x.mean(2), x.std(2), *np.quantile(x, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1], axis=2)]
    return np.hstack([*parts, np.abs(change).mean(2), change.std(2)])


def main(folder: str, name: str, seed: str, output: str) -> None:
    from sklearn import ensemble, linear_model, pipeline, preprocessing

    train, test = (dict(np.load(Path(folder, f"{split}.npz"))) for split in ("train", "test"))
    classes = train["label"].dtype.kind != "f"
    options = {"class_weight": "balanced"} if classes else {}
    if name == "minirocket":
        from aeon.transformations.collection.convolution_based import MiniRocket

        ridge = (linear_model.RidgeClassifierCV if classes else linear_model.RidgeCV)(np.logspace(-3, 3, 10), **options)
        steps = [MiniRocket(random_state=int(seed)), preprocessing.StandardScaler(with_mean=False), ridge]
    else:
        forest = ensemble.ExtraTreesClassifier if classes else ensemble.ExtraTreesRegressor
        steps = [
            preprocessing.FunctionTransformer(statistics),
            forest(200, max_features="sqrt", random_state=int(seed), **options),
        ]
    model = pipeline.make_pipeline(*steps).fit(stacked(train, train), train["label"].ravel())
    np.save(output, np.stack([test["label"].ravel(), model.predict(stacked(test, train))]))


if __name__ == "__main__":
    main(*sys.argv[1:])
