"""The layers' equations in plain NumPy, for one sample without padding."""

import numpy as np


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def stacked(layer, name, x, block=0, group=0):
    kernel, bias = (part[name].numpy()[block, group].astype("float64") for part in (layer.kernels, layer.biases))
    return x @ kernel[:, : x.shape[-1]].T + bias[:, 0]


def dense(layer, name, x):
    return x @ layer.kernels[name].numpy() + layer.biases[name].numpy()


def heads(x, count):
    return np.stack(np.split(x, count, axis=-1))


def crossmodal(layer, target, source, block=0, causal=False, group=0):
    q = heads(stacked(layer, "query", target, block, group), layer.num_heads)
    k, v = (heads(x, layer.num_heads) for x in np.split(stacked(layer, "key_value", source, block, group), 2, axis=-1))
    scores = q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1])
    if causal:
        i, j = np.ogrid[: len(target), : len(source)]
        scores = np.where(j <= i + abs(len(source) - len(target)), scores, -np.inf)
    weights = softmax(scores)
    return stacked(layer, "output", np.hstack(list(weights @ v)), block, group), weights


def volumetric(layer, query, sources, block=0):
    """`sources` maps each present source's index to its steps."""
    q = heads(stacked(layer, "query", query, block), layer.num_heads)
    q = q / np.sqrt(q.shape[-1])
    keys = np.stack([heads(stacked(layer, "key", x, block, m), layer.num_heads) for m, x in sources.items()])
    scores = np.empty((layer.num_heads, len(query), keys.shape[2]))
    for h, i, j in np.ndindex(scores.shape):
        vectors = np.vstack([q[h, i], keys[:, h, j]])
        volume = np.sqrt(np.linalg.det(vectors @ vectors.T) + 1e-8)
        scores[h, i, j] = (keys[:, h, j] @ q[h, i]).sum() - layer.beta * volume
    weights = softmax(scores)
    gated = [
        sigmoid(stacked(layer, "gate", query, block, m))
        * np.hstack(list(weights @ heads(stacked(layer, "value", x, block, m), layer.num_heads)))
        for m, x in sources.items()
    ]
    return stacked(layer, "output", np.mean(gated, axis=0), block), weights


def embed(x):
    steps, width = x.shape
    half = width // 2
    angles = np.arange(1, steps + 1)[:, None] * 1e4 ** (-np.arange(half) / (half - 1))
    return np.sqrt(width) * x + np.hstack([np.sin(angles), np.cos(angles), np.zeros((steps, width % 2))])


def relu(x):
    return np.maximum(x, 0)


def norm(layer, name, x, block=0, group=0):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * layer.kernels[name].numpy()[block, group, :, 0] + layer.biases[name].numpy()[block, group, :, 0]


def feed_forward(layer, x, block, group=0, activation=relu):
    hidden = activation(stacked(layer, "expand", norm(layer, "expand_norm", x, block, group), block, group))
    return x + stacked(layer, "contract", hidden, block, group)


def transformer(layer, target, sources, attend):
    """`attend(normed target, normed sources, block)` is the attention."""
    x = embed(target)
    for block in range(layer.depth):
        normed = [norm(layer, "attention_norm", embed(source), block) for source in sources]
        x = feed_forward(layer, x + attend(norm(layer, "attention_norm", x, block), normed, block), block)
    return norm(layer, "final_norm", x)


def self_attention_block(layer, x, block, group=0, activation=relu):
    normed = norm(layer, "attention_norm", x, block, group)
    x = x + crossmodal(layer.attention, normed, normed, block, group=group)[0]
    return feed_forward(layer, x, block, group, activation)


def lstm_step(gates, cell):
    admit, forget, candidate, emit = gates.reshape(4, -1)
    cell = sigmoid(forget) * cell + sigmoid(admit) * np.tanh(candidate)
    return cell, sigmoid(emit) * np.tanh(cell)


def lstm(layer, index, inputs):
    """The hidden states of one of some parallel LSTMs, from the initial zeros on."""
    kernel, bias = (part[f"input_{index}"].numpy() for part in (layer.kernels, layer.biases))
    cell, states = 0, [np.zeros(layer.units[index])]
    for x in inputs:
        gates = np.tensordot(x, kernel, 1) + np.tensordot(states[-1], layer.recurrent_kernels[index].numpy(), 1) + bias
        cell, hidden = lstm_step(gates, cell)
        states.append(hidden)
    return np.stack(states)


def delta_attention(layer, cells):
    both = np.hstack([np.vstack([0 * cells[:1], cells[:-1]]), cells]) if layer.delta else cells
    return softmax(dense(layer, "scores", np.maximum(dense(layer, "hidden", both), 0))) * both


def gated_memory(cell, inputs):
    memory = np.zeros(cell.units)
    for x in inputs:
        hidden = dense(cell, "hidden", x)
        if cell.gates_see_memory:
            hidden[cell.hidden_units[0] :] += memory @ cell.memory_kernel.numpy()
        proposal, retain, update = np.split(np.maximum(hidden, 0), np.cumsum(cell.hidden_units)[:2])
        kept = sigmoid(dense(cell, "retain", retain)) * memory
        memory = kept + sigmoid(dense(cell, "update", update)) * np.tanh(dense(cell, "proposal", proposal))
    return memory
