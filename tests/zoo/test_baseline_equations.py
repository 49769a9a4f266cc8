"""Each baseline against its equations in plain NumPy, for one sample. The contract ties the backends together."""

import itertools
from functools import reduce

import numpy as np
import pytest
from keras import ops

import keras_mmfusion as mmf
from tests.helpers import WIDTHS, close, normal, randomize, small, to_numpy
from tests.layers import equations as eq

pytestmark = pytest.mark.thorough("jax", "tensorflow")
UNEQUAL = {key: normal(steps, WIDTHS[key]) for key, steps in {"words": 4, "voice": 10, "face": 3}.items()}
EQUAL = {key: normal(5, width) for key, width in WIDTHS.items()}


def plain(name, **options):
    """With the stem reduced to the identity."""
    return randomize(small(name, **{"plain": True, "kernel_size": 1, "include_top": False, **options}))


def output(model, sample):
    return mmf.predict(model, {key: [x] for key, x in sample.items()})[0]


def training_loss(model, sample):
    model({key: ops.convert_to_tensor(x[None]) for key, x in sample.items()}, training=True)
    return sum(model.losses)


def projected(model, sample):
    return [x @ kernel.numpy() for x, kernel in zip(sample.values(), model.projection.stream_kernels, strict=False)]


def stretched(x, steps):
    return np.repeat(x, steps, axis=0).reshape(steps, len(x), -1).mean(axis=1)


def ctc_shares(aligner, m, x):
    states = eq.lstm(aligner.upper, m, eq.lstm(aligner.lower, m, x)[1:])[1:]
    return eq.softmax(eq.dense(aligner, f"positions_{m}", states))


def test_ef_lstm():
    model = plain("ef_lstm", depth=2)
    lower = eq.lstm(model.lstms[0], 0, np.hstack(list(EQUAL.values())))
    close(output(model, EQUAL), eq.lstm(model.lstms[1], 0, lower[1:])[-1])


def test_lf_lstm():
    model = plain("lf_lstm", width={"words": 2, "voice": 5, "face": 3})
    close(output(model, UNEQUAL), np.hstack([eq.lstm(model.lstms, m, x)[-1] for m, x in enumerate(UNEQUAL.values())]))


@pytest.mark.parametrize(("name", "beta"), [("raven", 0.01), ("raven", 50.0), ("raven+ctc", 1.0)])
def test_raven(name, beta):
    model = plain(name, beta=beta)
    words, *others = UNEQUAL.values()
    if model.aligner is not None:
        others = [ctc_shares(model.aligner, m, x)[:, 1 : 1 + len(words)].T @ x for m, x in enumerate(others)]
    shifted = []
    for i, e in enumerate(eq.dense(model.shifts, "word", words)):
        runs = [x[np.arange(len(x)) * len(words) // len(x) == i] for x in others]
        states = [eq.lstm(model.frame_lstms, m, run)[-1] for m, run in enumerate(runs)]
        gated = [eq.sigmoid(eq.dense(model.shifts, f"gate_{m}", np.hstack([h, e]))) * h for m, h in enumerate(states)]
        s = eq.dense(model.shifts, "shift", np.hstack(gated))
        shifted.append(e + min(beta * np.linalg.norm(e) / np.linalg.norm(s), 1) * s)
    close(output(model, UNEQUAL), eq.lstm(model.word_lstm, 0, shifted)[-1])


def test_mctn_and_its_translation_losses():
    model = plain("mctn", translation_weight=0.3)
    first, second = model.translators

    def encode(layer, x):
        return eq.lstm(layer.directions, 0, x)[1:] + eq.lstm(layer.directions, 1, x[::-1])[:0:-1]

    def decode(layer, encoded):
        cell, hidden, made = np.zeros(layer.units), np.zeros(layer.units), []
        for _ in encoded:
            scores = np.tanh(eq.dense(layer, "key", encoded) + eq.dense(layer, "query", cell))
            context = eq.softmax(scores @ layer.score_kernel.numpy()) @ encoded
            cell, hidden = eq.lstm_step(eq.dense(layer, "gates", np.hstack([context, hidden])), cell)
            made.append(eq.dense(layer, "output", hidden))
        return np.stack(made)

    words, voice, face = UNEQUAL.values()
    lower = encode(first, words)
    upper = encode(second, lower)
    read = eq.lstm(model.reader, 0, upper)[1:]
    close(output(model, UNEQUAL), eq.softmax(np.tanh(eq.dense(model.pooling, "score", read))[:, 0]) @ read)
    made = decode(first, lower)
    pairs = [(made[:, :3], voice), (decode(first, encode(first, made)), words), (decode(second, upper), face)]
    close(training_loss(model, UNEQUAL), 0.3 * sum(np.mean((x - stretched(y, 4)) ** 2) for x, y in pairs))


def outer_product(model, sample):
    words, *others = sample.values()
    zs = [eq.dense(model.encoders, "stream_0_0", eq.lstm(model.lstms, 0, words)[-1])]
    for m, x in enumerate(others, start=1):
        zs.append(
            reduce(lambda z, i, m=m: eq.relu(eq.dense(model.encoders, f"stream_{m}_{i}", z)), range(3), x.mean(0))
        )
    return reduce(np.multiply.outer, [np.hstack([1, z]) for z in zs])


def test_tfn():
    model = plain("tfn", width={"words": 2, "voice": 5, "face": 3})
    close(output(model, UNEQUAL), eq.relu(eq.dense(model.fusion, "tensor", outer_product(model, UNEQUAL).ravel())))


def test_lmf_is_tfns_tensor_contracted_with_one_of_low_rank():
    model = plain("lmf", rank=3, include_top=True)
    weights, bias = model.head.kernels["output"].numpy()[:, 0], model.head.biases["output"].numpy()
    low_rank = np.einsum("r,ar,br,cr->abc", weights, *(factor.numpy() for factor in model.factors))
    close(output(model, UNEQUAL), np.sum(outer_product(model, UNEQUAL) * low_rank) + bias)


def test_graph_mfn():
    model = plain("graph_mfn")
    states = [eq.lstm(model.lstms, m, x) for m, x in enumerate(EQUAL.values())]

    def network(name, index, x):
        for part, activation in (("hidden", eq.relu), ("output", lambda x: x)):
            kernel, bias = (kind[f"{name}_{part}"].numpy()[index] for kind in (model.graph.kernels, model.graph.biases))
            x = activation(kernel @ x + bias[:, 0])
        return x

    terminals = []
    for t in range(5):
        v = [eq.relu(eq.dense(model.singletons, f"stream_{m}", h[t : t + 2].ravel())) for m, h in enumerate(states)]
        edges = list(eq.sigmoid(network("edges", 0, np.hstack(v))))
        assert len(edges) == 19
        for level, index, parents in [
            (0, 0, (0, 1)),
            (0, 1, (0, 2)),
            (0, 2, (1, 2)),
            (1, 0, range(6)),
            (2, 0, range(7)),
        ]:
            v.append(network(f"level_{level}", index, np.hstack([edges.pop(0) * v[p] for p in parents])))
        terminals.append(v[-1])
    close(output(model, EQUAL), np.hstack([*(h[-1] for h in states), eq.gated_memory(model.cell, terminals)]))


def test_early_fusion_transformer():
    model = plain("early_fusion_transformer")
    parts = [eq.embed(x + v) for x, v in zip(projected(model, UNEQUAL), model.stream_vectors.numpy(), strict=True)]
    encoded = eq.norm(model.encoder, "final_norm", eq.self_attention_block(model.encoder, np.vstack(parts), 0))
    close(output(model, UNEQUAL), np.hstack([part.mean(axis=0) for part in np.split(encoded, [4, 14])]))


@pytest.mark.parametrize("name", ["late_fusion_transformer", "single_stream"])
def test_a_stack_for_each_stream(name):
    model = plain(name)
    encoded = [
        eq.norm(model.encoder, "final_norm", eq.self_attention_block(model.encoder, eq.embed(x), 0, m), 0, m)
        for m, x in enumerate(projected(model, UNEQUAL))
    ]
    close(output(model, UNEQUAL), np.hstack([x.mean(axis=0) for x in encoded]))


@pytest.mark.parametrize("present", [(0, 1, 2), (0, 2)])
def test_mbt(present):
    model = plain("mbt", depth=3)
    stack, steps = model.encoder, projected(model, UNEQUAL)

    def block(x, index, m):
        def gelu(x):
            return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))

        return eq.self_attention_block(stack, x, index, m, gelu)

    own = {m: block(np.vstack([stack.class_tokens.numpy()[m, :, 0, 0], eq.embed(steps[m])]), 0, m) for m in present}
    shared = stack.shared_tokens.numpy()[0, :, 0].T
    for index in (1, 2):
        both = {m: block(np.vstack([x, shared]), index, m) for m, x in own.items()}
        own, shared = {m: x[:-2] for m, x in both.items()}, np.mean([x[-2:] for x in both.values()], axis=0)
    sample = {key: x if m in present else None for m, (key, x) in enumerate(UNEQUAL.items())}
    close(output(model, sample), np.mean([eq.norm(stack, "final_norm", x[0], 0, m) for m, x in own.items()], axis=0))


@pytest.mark.parametrize("max_steps", [3, 6])
def test_ctc_alignment_and_its_loss(max_steps):
    model = plain("ef_lstm", align="ctc", max_steps=max_steps, stream_dropout=0.0)
    sample, aligner, length = {**UNEQUAL, "voice": UNEQUAL["voice"][:5]}, model.aligner, min(4, max_steps)
    words, *others = sample.values()
    aligned, loss = [stretched(words, length)], 0
    for m, x in enumerate(others):
        shares = ctc_shares(aligner, m, x)
        aligned.append(shares[:, 1 : 1 + length].T @ x)
        likelihood = sum(
            shares[np.arange(len(x)), path].prod()
            for path in itertools.product(range(1 + length), repeat=len(x))
            if [label for label, _ in itertools.groupby(path) if label] == list(range(1, 1 + length))
        )
        loss -= np.log(likelihood) / length if len(x) >= length else 0
    close(output(model, sample), eq.lstm(model.lstms[0], 0, np.hstack(aligned))[-1])
    assert to_numpy(training_loss(model, sample)) == pytest.approx(loss, rel=1e-4)
