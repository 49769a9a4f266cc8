"""Self-MM, TETFN, MMML and MISA against their equations and losses in plain NumPy."""

from itertools import combinations

import numpy as np
import pytest
from keras import ops

from tests.helpers import WIDTHS, close, normal, to_numpy
from tests.layers import equations as eq
from tests.zoo.test_baseline_equations import UNEQUAL, output, plain, projected
from tests.zoo.test_contract import batch

pytestmark = pytest.mark.thorough("jax")
NO_DROPOUT = dict.fromkeys(["dropout", "stream_dropout"], 0.0)
NO_STACK_DROPOUT = NO_DROPOUT | dict.fromkeys(["embedding_dropout", "output_dropout"], 0.0)
WITHOUT_VOICE = {**UNEQUAL, "voice": UNEQUAL["voice"][:0]}
TARGETS = np.array([[0.5, -2.0]], "float32")


def added_loss(model, samples, labels):
    """What training adds to the loss of the prediction."""
    x = {key: ops.convert_to_tensor(x) for key, x in batch({key: [s[key] for s in samples] for key in WIDTHS}).items()}
    outputs = model(x, training=True)
    return (
        to_numpy(model.compute_loss(x, ops.convert_to_tensor(labels), outputs))
        - np.abs(to_numpy(outputs) - labels).mean()
    )


def top(model, fused):
    return eq.dense(model.head, "output", eq.relu(eq.dense(model.head, "hidden", fused)))


def check_heads(model, sample, fused, own):
    """`own` has the z of the streams that are present."""
    close(output(model, sample), top(model, eq.relu(eq.dense(model.heads, "fused", fused))))
    loss = 0
    for m, z in own.items():
        hidden = eq.relu(eq.dense(model.heads, f"hidden_{m}", eq.relu(eq.dense(model.heads, f"features_{m}", z))))
        loss += np.abs(eq.dense(model.heads, f"output_{m}", hidden) - TARGETS).mean()
    close(added_loss(model, [sample], TARGETS), loss)


@pytest.mark.parametrize("sample", [UNEQUAL, WITHOUT_VOICE])
def test_self_mm(sample):
    model = plain("self_mm", sequential=["voice", "face"], include_top=True, num_outputs=2, **NO_DROPOUT)
    words, *others = sample.values()
    own = {0: words.mean(axis=0)}
    for m, x in enumerate(others, start=1):
        if len(x):
            own[m] = eq.dense(model.encoders, f"stream_{m}", eq.lstm(model.lstms, m - 1, x)[-1])
    check_heads(model, sample, np.hstack([own.get(m, np.zeros(6)) for m in range(3)]), own)


def stack(layer, group, target, source=None):
    x = eq.embed(target)
    for block in range(layer.depth):
        query, keys = (
            eq.norm(layer, "attention_norm", y, block, group) for y in (x, x if source is None else eq.embed(source))
        )
        x = eq.feed_forward(layer, x + eq.crossmodal(layer.attention, query, keys, block, group=group)[0], block, group)
    return eq.norm(layer, "final_norm", x, 0, group)


def test_tetfn():
    options = {"anchor": "voice", "sequential": ["words", "face"], "depth": 2, "pooling": "last"}
    model = plain("tetfn", include_top=True, num_outputs=2, **options, **NO_STACK_DROPOUT)
    words, face = (eq.lstm(model.lstms, m, UNEQUAL[key])[1:] for m, key in enumerate(["words", "face"]))
    x = words, voice, face = projected(model, {**UNEQUAL, "words": words, "face": face})
    enhanced_words, enhanced_face = stack(model.enhancement, 0, words, voice), stack(model.enhancement, 1, face, voice)
    fused = []
    for m, sources in enumerate([(voice, enhanced_face), (words, face), (enhanced_words, voice)]):
        found = [stack(model.crossmodal, 2 * m + n, x[m], source) for n, source in enumerate(sources)]
        fused.append(stack(model.self_attention, m, np.hstack(found))[-1])
    check_heads(model, UNEQUAL, np.hstack(fused), {m: steps.max(axis=0) for m, steps in enumerate(x)})


def post_norm_block(layer, x, others, block=0, group=0):
    for name in ("within",) if others is None else ("across", "within"):
        found = eq.crossmodal(layer.attentions[name], x, others if name == "across" else x, block, group=group)[0]
        x = eq.norm(layer, f"{name}_norm", x + found, block, group)
    hidden = eq.relu(eq.stacked(layer, "expand", x, block, group))
    return eq.norm(layer, "contract_norm", x + eq.stacked(layer, "contract", hidden, block, group), block, group)


@pytest.mark.parametrize("sample", [UNEQUAL, WITHOUT_VOICE])
def test_mmml(sample):
    model = plain("mmml", depth=2, include_top=True, num_outputs=2, **NO_STACK_DROPOUT)
    steps = projected(model, sample)
    x = [
        np.vstack([token.ravel(), y + eq.embed(0 * y)])
        for token, y in zip(model.class_tokens.numpy(), steps, strict=True)
    ]
    for block in range(2):
        x = [post_norm_block(model.encoder, x[m], np.vstack(x[:m] + x[m + 1 :]), block, m) for m in range(3)]
    close(output(model, sample), top(model, eq.relu(eq.dense(model.heads, "fused", np.hstack([y[0] for y in x])))))
    own = [eq.dense(model.heads, f"output_{m}", y.mean(axis=0)) for m, y in enumerate(steps) if len(y)]
    close(added_loss(model, [sample], TARGETS), sum(np.abs(p - TARGETS).mean() for p in own))


def misa_spaces(model, m, x):
    """u, p and s of one sample's stream. The first stream has no LSTMs."""
    if m == 0:
        x = x.mean(axis=0)
    else:
        encoder, at = model.encoder, 2 * (m - 1)
        ahead, behind = eq.lstm(encoder.lower, at, x)[1:], eq.lstm(encoder.lower, at + 1, x[::-1])[1:]
        between = np.hstack([ahead, behind[::-1]])
        between = (between - between.mean(1, keepdims=True)) / np.sqrt(between.var(1, keepdims=True) + 1e-5)
        between = between * encoder.kernels[f"norm_{m - 1}"].numpy() + encoder.biases[f"norm_{m - 1}"].numpy()
        upper = eq.lstm(encoder.upper, at, between)[-1], eq.lstm(encoder.upper, at + 1, between[::-1])[-1]
        x = np.hstack([ahead[-1], behind[-1], *upper])
    u = eq.norm(model.spaces, "norm", eq.relu(eq.dense(model.entries, f"stream_{m}", x)), 0, m)
    return (
        u,
        eq.sigmoid(eq.stacked(model.spaces, "private", u, 0, m)),
        eq.sigmoid(eq.stacked(model.spaces, "shared", u)),
    )


@pytest.mark.parametrize("sample", [UNEQUAL, WITHOUT_VOICE])
def test_misa(sample):
    model = plain("misa", sequential=["voice", "face"])
    spaces = {m: misa_spaces(model, m, x) for m, x in enumerate(sample.values()) if len(x)}
    tokens = {3 * kind + m: parts[1 + kind] for kind in (0, 1) for m, parts in spaces.items()}
    expected = np.zeros((6, 8))
    expected[list(tokens)] = post_norm_block(model.block, np.stack(list(tokens.values())), None)
    close(output(model, sample), expected.ravel())


@pytest.mark.parametrize("faces", [5, 3, 1])
def test_misas_losses_use_the_rows_that_have_their_streams(faces):
    weights = {"similarity_weight": 0.7, "difference_weight": 3.0, "reconstruction_weight": 0.2}
    model = plain("misa", sequential=["voice", "face"], include_top=True, **weights, **NO_DROPOUT)
    samples = [{key: normal(4, width, seed=row) for key, width in WIDTHS.items()} for row in range(5)]
    for sample in samples[faces:]:
        sample["face"] = sample["face"][:0]
    rows = [5, 5, faces]
    by_stream = [
        np.stack([misa_spaces(model, m, x[key]) for x in samples[: rows[m]]], axis=1) for m, key in enumerate(WIDTHS)
    ]
    u, p, s = zip(*by_stream, strict=True)

    def moments(x):
        return [x.mean(axis=0), *(((x - x.mean(axis=0)) ** k).mean(axis=0) for k in range(2, 6))]

    def discrepancy(a, b):
        return np.linalg.norm(np.subtract(moments(a[: len(b)]), moments(b)), axis=1).sum() * (len(b) > 1)

    def difference(a, b):
        a, b = (x - x.mean(axis=0) for x in (a[: len(b)], b))
        a, b = (x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-6) for x in (a, b))
        return np.mean((a.T @ b) ** 2)

    errors = [eq.stacked(model.spaces, "reconstruction", p[m] + s[m], 0, m) - u[m] for m in range(3)]
    expected = 0.7 * np.mean([discrepancy(*pair) for pair in combinations(s, 2)])
    expected += 3.0 * sum(difference(*pair) for pair in [*zip(p, s, strict=True), *combinations(p, 2)])
    expected += 0.2 * np.mean([np.mean(error**2) for error in errors])
    close(added_loss(model, samples, np.zeros((5, 1), "float32")), expected, 1e-4)
