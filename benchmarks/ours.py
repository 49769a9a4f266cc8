"""Our side of each workload, through `model.fit` and `mmf.predict`. A function returns what is timed."""

from collections.abc import Callable
from typing import Any

import keras_mmfusion as mmf

# isort: split
import keras
import numpy as np

from benchmarks import inputs
from benchmarks.inputs import MULT_BATCH, MULT_WIDTHS

# The peer has none of these.
PLAIN = {"kernel_size": 1, "plain": True, "stream_dropout": 0.0}
_TRANSFORMER = {"pooling": "last", "attention_dropout": 0.1, "embedding_dropout": 0.25, "output_dropout": 0.0}
OPTIONS: dict[str, dict[str, Any]] = {
    "mult": {"width": 30, "num_heads": 5, "depth": 5, **_TRANSFORMER},
    "gramformer": {"width": 64, "num_heads": 4, "depth": 4, **_TRANSFORMER},
    "mfn": {"width": (64, 48, 32), "memory_units": 400, "hidden_units": (32, 32, 64, 32, 64), "dropout": 0.2},
    "ef_lstm": {"width": 128, "depth": 4, "hidden_units": 128, "dropout": 0.5},
    "tfn": {"width": (32, 32, 128), "encoder_units": (128, 32, 128), "dropout": 0.3, "output_range": (-3, 3)},
    "lmf": {"width": (64, 16, 128), "encoder_units": (128, 16, 128), "rank": 3, "dropout": 0.3},
    "graph_mfn": {"width": 64, "memory_units": 300, "vertex_units": 64, "hidden_units": 100},
    "mctn": {"width": 32, "dropout": 0.0},
    "self_mm": {"width": {"audio": 16, "vision": 32}, "hidden_units": 64, "dropout": 0.1},
    "misa": {"width": 128, "lstm_units": {"audio": 5, "vision": 20}, "hidden_units": 2048, "dropout": 0.2},
    "tetfn": {"width": 50, "num_heads": 5, "depth": 2, "lstm_units": {"audio": 16, "vision": 64}, **_TRANSFORMER},
    "mmml": {"width": 64, "num_heads": 4, "depth": 5},
}


def build(name: str, data: Any = None, **options: Any) -> mmf.zoo.FusionModel:
    data = data or inputs.widths_for(name)
    return getattr(mmf.zoo, name)(data, **PLAIN, **OPTIONS[name] | options)


def mosi(aligned: bool) -> mmf.data.Dataset:
    (train, train_labels), (valid, valid_labels) = (inputs.mosi(split, aligned) for split in ("train", "valid"))
    return mmf.data.from_arrays(
        {name: train[name] + valid[name] for name in train},
        np.concatenate([train_labels, valid_labels]),
        split=["train"] * len(train_labels) + ["valid"] * len(valid_labels),
        aligned=aligned,
    )


def step(model: str, batch: int, steps: int, count: int, **options: Any) -> Callable[[], Any]:
    built = build(model, **options)
    arrays, labels = inputs.for_model(model, batch * count, steps)
    return lambda: built.fit(arrays, labels, batch_size=batch, verbose=0)


def inference(model: str, batch: int, steps: int, count: int) -> Callable[[], Any]:
    built = build(model)
    calls = [inputs.for_model(model, batch, steps)[0]] * count
    return lambda: [mmf.predict(built, arrays, batch_size=batch) for arrays in calls]


def first_step() -> Callable[[], Any]:
    return lambda: step("mult", MULT_BATCH, 50, 1)()


def epoch(aligned: bool) -> Callable[[], Any]:
    data = mosi(aligned)
    model, batches = build("mult", data), data.train.batches(MULT_BATCH)
    return lambda: model.fit(batches, verbose=0)


def whole_run(epochs: int) -> Callable[[], Any]:
    data = mosi(aligned=True)
    train, valid = data.train.batches(MULT_BATCH), data.valid.batches(MULT_BATCH)
    return lambda: build("mult", data).fit(train, validation_data=valid, epochs=epochs, verbose=0)


def volumes(batch: int, steps: int, count: int, width: int = 64) -> Callable[[], Any]:
    query, *sources = entries = [keras.Input((steps, width)) for _ in range(3)]
    model = keras.Model(entries, mmf.layers.VolumetricAttention(num_heads=4)(query, sources))
    model.compile(keras.optimizers.Adam(global_clipnorm=0.8), "mean_absolute_error")
    arrays = list(inputs.dense(dict.fromkeys("qab", width), batch * count, steps)[0].values())
    return lambda: model.fit(arrays, arrays[0], batch_size=batch, verbose=0)


def with_streams(model: str, streams: int) -> mmf.zoo.FusionModel:
    return getattr(mmf.zoo, model)(
        {f"stream{index}": 16 for index in range(streams)}, width=32, num_heads=4, depth=2, movement=True
    )


def streams_step(model: str, streams: int, count: int) -> Callable[[], Any]:
    built = with_streams(model, streams)
    arrays, labels = inputs.dense(built.spec.streams, 32 * count, 50)
    return lambda: built.fit(arrays, labels, verbose=0)


def many_samples(samples: int) -> Callable[[], Any]:
    """From ragged lists to the end of one epoch of a plain MulT."""
    random = np.random.default_rng(0)
    lengths = np.minimum(random.geometric(1 / 12, samples), 50)
    lists = {name: [random.standard_normal((n, w), "float32") for n in lengths] for name, w in MULT_WIDTHS.items()}
    return lambda: mmf.train(
        "mult",
        mmf.data.from_arrays(lists, random.normal(size=samples)),
        movement=True,
        balance=True,
        epochs=1,
        verbose=0,
    )


def long_inference(model: str, steps: int) -> Callable[[], Any]:
    options = {"depth": 2} if model == "gramformer" else {}
    built, (arrays, _) = getattr(mmf.zoo, model)(movement=True, **options), inputs.dense(MULT_WIDTHS, 2, steps)
    return lambda: mmf.predict(built, arrays)
