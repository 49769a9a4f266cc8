import json
from dataclasses import replace

import keras
import numpy as np
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_mmfusion as mmf
from keras_mmfusion import explain
from keras_mmfusion.features import Tokens
from keras_mmfusion.ops import notes
from mmfusion_cli.main import main
from tests.helpers import WIDTHS, apart, close, normal, randomize, scatter, small, toy_data
from tests.layers import equations as eq

one_backend = pytest.mark.one_backend


def sample_of(**lengths):
    return {name: normal(steps, WIDTHS[name]) if steps else None for name, steps in lengths.items()}


def plain(name, **options):
    """With the stem reduced to the identity."""
    return randomize(small(name, movement=False, kernel_size=1, **options))


def output(model, sample):
    return mmf.predict(model, {name: [x] for name, x in sample.items()})[0]


def embedded(model, sample):
    return [eq.embed(x @ k.numpy()) for x, k in zip(sample.values(), model.projection.stream_kernels, strict=True)]


def crossmodal_stack(stack, group, x, source=None):
    """The output, and each block's weights."""
    weights = []
    for block in range(stack.depth):
        normed = [eq.norm(stack, "attention_norm", y, block, group) for y in (x, x if source is None else source)]
        attended, found = eq.crossmodal(stack.attention, *normed, block, group=group)
        x = eq.feed_forward(stack, x + attended, block, group)
        weights.append(found)
    return eq.norm(stack, "final_norm", x, 0, group), np.stack(weights)


@pytest.mark.parametrize("face_steps", [7, pytest.param(60, marks=one_backend)], ids=["padded together", "apart"])
def test_mults_attention_is_that_of_the_equations(face_steps):
    model, sample = plain("mult", depth=2, pooling="last"), sample_of(words=4, voice=9, face=face_steps)
    found, streams = explain(model, sample, draws=1), dict(zip(WIDTHS, embedded(model, sample), strict=True))
    groups = iter(range(6))
    for index, target in enumerate(WIDTHS):
        results = []
        for source in (name for name in WIDTHS if name != target):
            result, weights = crossmodal_stack(model.crossmodal, next(groups), streams[target], streams[source])
            close(found[f"attention/{target}/{source}"], weights, 1e-4)
            results.append(result)
        _, weights = crossmodal_stack(model.self_attention, index, eq.embed(np.hstack(results)))
        close(found[f"self_attention/{target}"], weights, 1e-4)


def test_gramformers_terms_and_gates_are_those_of_the_equations():
    model, sample = plain("gramformer", depth=2, query="voice", pooling="last"), sample_of(words=6, voice=4, face=6)
    found, stack = explain(model, sample, draws=1), model.encoder
    words, x, face = embedded(model, sample)
    for block in range(2):
        query, *sources = (eq.norm(stack, "attention_norm", y, block) for y in (x, words, face))
        attended, weights = eq.volumetric(stack.attention, query, dict(enumerate(sources)), block)
        close(found["attention"][block], weights, 1e-4)
        keys = sum(eq.heads(eq.stacked(stack.attention, "key", y, block, m), 2) for m, y in enumerate(sources))
        queries = eq.heads(eq.stacked(stack.attention, "query", query, block), 2) / np.sqrt(4)
        close(found["dot_product"][block], queries @ keys.transpose(0, 2, 1), 1e-4)
        close(eq.softmax(found["dot_product"][block] - model.beta * found["volume"][block]), weights, 1e-4)
        for m, name in enumerate(("words", "face")):
            close(found[f"gates/{name}"][block].T, eq.sigmoid(eq.stacked(stack.attention, "gate", query, block, m)))
        x = eq.feed_forward(stack, x + attended, block)


def lstm_cells(lstms, index, inputs):
    kernel, bias = (part[f"input_{index}"].numpy() for part in (lstms.kernels, lstms.biases))
    cells = [0]
    for x, hidden in zip(inputs, eq.lstm(lstms, index, inputs), strict=False):
        gates = np.tensordot(x, kernel, 1) + np.tensordot(hidden, lstms.recurrent_kernels[index].numpy(), 1) + bias
        cells.append(eq.lstm_step(gates, cells[-1])[0])
    return np.stack(cells[1:])


def test_mfns_attention_and_gates_are_those_of_the_equations():
    model, sample = plain("mfn", width={"words": 2, "voice": 4, "face": 3}), sample_of(words=5, voice=5, face=5)
    found, cell = explain(model, sample, draws=1), model.cell
    cells = np.hstack([lstm_cells(model.lstms, m, x) for m, x in enumerate(sample.values())])
    attended = eq.delta_attention(model.attention, cells)
    weights = np.concatenate([found[f"delta_attention/{name}"] for name in WIDTHS], axis=1)
    close(weights[0].T[1:] * cells[:-1], attended[1:, :9])
    close(weights[1].T * cells, attended[:, 9:])

    memory = np.stack([eq.gated_memory(cell, attended[:steps]) for steps in range(6)])
    close(found["memory"].T, memory[1:])
    hidden = eq.relu(eq.dense(cell, "hidden", attended)[:, 7:] + memory[:-1] @ cell.memory_kernel.numpy())
    for name, part in zip(("retain", "update"), np.split(hidden, 2, axis=1), strict=True):
        close(found[f"{name}_gate"].T, eq.sigmoid(eq.dense(cell, name, part)))


@one_backend
@pytest.mark.parametrize("name", ["mult", "gramformer"])
def test_listening_changes_no_result_and_ends_with_its_block(name):
    model, batch = plain(name, pooling="last"), {name: normal(2, 5, width) for name, width in WIDTHS.items()}
    batch["words_mask"] = np.array([[1, 1, 1, 0, 0], [1] * 5])
    with notes.listening() as heard:
        listened_to = model(batch)
    assert heard
    heard.clear()
    close(listened_to, model(batch))
    assert not heard


@one_backend
@pytest.mark.parametrize("name", [*mmf.zoo.list_models(), "mfn+ctc"])
def test_every_model_gives_the_result_without_each_stream(name):
    model, sample = randomize(small(name)), sample_of(words=4, voice=7, face=3)
    found = explain(model, sample, draws=2)
    close(found["output"], output(model, sample))
    close(found["dropped/voice"], output(model, {**sample, "voice": None}))
    assert found.changes["voice"]["dropped"] == pytest.approx(found["dropped/voice"][0] - found["output"][0])
    for stream in WIDTHS:
        (apart if stream in model.reads else close)(*found[f"noisy/{stream}"])


@one_backend
def test_noise_is_seeded_and_in_the_units_of_each_feature():
    def explained(unit, **options):
        inputs = {"a": unit * normal(12, 5, 2), "b": normal(12, 5, 3)}
        data = mmf.data.from_arrays(inputs, np.arange(12) % 2, split=["train"] * 10 + ["valid"] * 2)
        model = small("lf_lstm", data)
        for index, weight in enumerate(model.trainable_weights):
            weight.assign(normal(*weight.shape, seed=index) / 3)
        return explain(model, data.train, 0, **options)

    found = explained(1)
    close(explained(1000)["noisy/a"], found["noisy/a"], 1e-4)
    apart(explained(1, seed=1)["noisy/a"], found["noisy/a"])
    close(explained(1, noise=0)["noisy/a"], np.tile(found["output"], (8, 1)))
    best = found["output"].argmax()
    assert found.changes["a"]["noisy"] == pytest.approx((found["noisy/a"] - found["output"])[:, best].mean(), abs=1e-6)


@pytest.fixture(scope="module")
def main_models():
    return [randomize(small(name, kernel_size=1, strides={"voice": 2})) for name in ("mult", "gramformer", "mfn")]


@one_backend
@settings(max_examples=12)
@given(lengths=st.lists(st.integers(0, 6), min_size=3, max_size=3).filter(any), seed=st.integers(0, 99))
def test_padding_is_cut_and_missing_streams_are_left_out(main_models, lengths, seed):
    sample = sample_of(**dict(zip(WIDTHS, lengths, strict=True)))
    padded, present = dict(sample), [name for name, x in sample.items() if x is not None]
    for name in present:
        padded[name], padded[f"{name}_mask"] = (x[0] for x in scatter([sample[name]], 9, seed))
    for model in main_models:
        clean, found = explain(model, sample, draws=1), explain(model, padded, draws=1)
        assert list(found.changes) == present
        assert list(found.arrays) == list(clean.arrays)
        for name, axes in found.steps.items():
            close(found[name], clean[name])
            assert found[name].shape[-len(axes) :] == tuple(len(steps.positions) or 1 for steps in axes)
            if len(axes) == 2 and "attention" in name:
                close(found[name].sum(axis=-1), np.ones(found[name].shape[:-1]))
            for steps, unpadded in zip(axes, clean.steps[name], strict=True):
                real = np.flatnonzero(padded.get(f"{steps.counted_in}_mask", []))
                assert steps.positions.tolist() == real[unpadded.positions].tolist()


@one_backend
def test_words_follow_strides_windows_and_resampling():
    sample, words = sample_of(words=5, voice=9, face=3), {"words": "it was not so bad"}

    def axis(name, array, **options):
        return explain(small(name, **options), sample, words=words, draws=1).steps[array][-1]

    assert axis("mult", "attention/voice/words", strides=2).words == ["it was", "not so", "bad"]
    assert axis("mult", "attention/words/voice", strides=2).positions.tolist() == [0, 2, 4, 6, 8]
    assert axis("mult", "attention/voice/words", kernel_size=3, conv_padding="valid").words == ["was", "not", "so"]
    assert axis("mfn", "memory").words[::2] == words["words"].split()
    assert axis("mfn+ctc", "memory").words == words["words"].split()


@one_backend
def test_aligned_streams_share_their_words_and_keep_their_holes():
    sample = {**sample_of(words=4, voice=4, face=4), "words_mask": [1, 0, 1, 1], "voice_mask": [1, 1, 0, 1]}
    found = explain(small("mult", aligned=True), sample, words={"words": ["a", "c", "d"]}, draws=1)
    rows, columns = found.steps["attention/words/voice"]
    assert (rows.positions.tolist(), rows.words) == ([0, 2, 3], ["a", "c", "d"])
    assert (columns.positions.tolist(), columns.words) == ([0, 1, 3], ["a", "", "d"])


@one_backend
def test_a_sample_of_a_split_by_index_or_id_with_its_transcript():
    data = toy_data()
    model, steps = small("mult", data), next(data.test.streams["words"].select([3]).real_steps())
    split = replace(data.test, text=np.array([" ".join("abcdefgh"[: len(steps)])] * 7 + ["too short"], object))
    by_index, by_id = explain(model, split, 3), explain(model, split, str(split.ids[3]))
    close(by_index["output"], mmf.predict(model, split)[3])
    close(by_id["attention/words/face"], by_index["attention/words/face"])
    assert by_id.steps["attention/words/face"][0].words == list("abcdefgh"[: len(steps)])
    assert explain(model, split, -1).steps["attention/words/face"][0].words is None
    assert data.spec.class_names[by_id["output"].argmax()] in str(by_id)


@one_backend
def test_targets_at_every_step():
    model = randomize(small("mfn", task="sequence_regression", aligned=True))
    sample = {**sample_of(words=4, voice=4, face=0), "words_mask": [0, 1, 1, 1], "voice_mask": [0, 1, 1, 0]}
    found = explain(model, sample, draws=1)
    close(found["output"], output(model, sample)[1:])
    assert np.isnan(found["dropped/words"][:, 0]).tolist() == [False, False, True]
    assert found.changes["words"]["dropped"] == pytest.approx(abs(found["dropped/words"] - found["output"])[:2].mean())
    assert found.steps["memory"][0].positions.tolist() == [1, 2, 3]


@one_backend
def test_internals_that_cannot_fit_are_left_out(main_models, monkeypatch):
    monkeypatch.setattr("keras_mmfusion.zoo.memory.device_memory", lambda: 1000)
    with pytest.warns(UserWarning, match="do not fit in memory"):
        found = explain(main_models[0], sample_of(words=4, voice=7, face=3))
    assert (list(found.changes), found.steps, found.figures) == (list(WIDTHS), {}, ["streams"])


@one_backend
def test_weights_that_know_no_masks_get_zeros_for_a_dropped_stream():
    model, sample = randomize(small("mult", padding_is_data=True)), sample_of(words=4, voice=7, face=3)
    close(explain(model, sample)["dropped/face"], output(model, {**sample, "face": 0 * sample["face"]}))


@one_backend
@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["split"], {}, "an index from 0 to 7"),
        (["split", 8], {}, "an index from 0 to 7"),
        (["split", "nobody"], {}, "no samples with the id 'nobody'"),
        (["split", 0], {"words": {"words": ["one"]}}, "1 words for the"),
        (["split", 0], {"words": {"text": []}}, "a key of words"),
        (["split", 0], {"text": "hello"}, "give `words`"),
        (["split", 0], {"draws": 0}, "`draws` must be"),
        ([{name: normal(2, 4, width) for name, width in WIDTHS.items()}], {}, "Give one sample"),
        ([sample_of(words=4, voice=4)], {}, r"missing \['face'\]"),
        ([sample_of(words=4, voice=4, face=4), 0], {}, "picks a sample of a split"),
        ([{**sample_of(words=2, voice=0, face=0), "words_mask": [0, 0]}], {}, "nothing to explain"),
        ([], {"text": "hello"}, "no config"),
        ([], {}, "Give a split"),
    ],
)
def test_bad_input_is_named(main_models, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        explain(main_models[0], *(toy_data().test if x == "split" else x for x in arguments), **options)


@one_backend
def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = toy_data()
    data.save("data")
    model = small("mfn", data)
    model.save("model.keras")
    command = ["explain", "model.keras", "data", "--id", str(data.test.ids[2]), "--figure", "streams", "--json"]
    assert main(command) == 0
    printed, expected = json.loads(capsys.readouterr().out), explain(model, data.test, 2)
    assert printed["changes"]["face"] == pytest.approx(expected.changes["face"], abs=1e-6)
    assert printed["files"] == ["explanation/arrays.npz", "explanation/streams.png"]
    with np.load("explanation/arrays.npz") as arrays:
        close(arrays["retain_gate"], expected["retain_gate"])
        assert len(arrays["positions/-1/retain_gate"]) == arrays["retain_gate"].shape[-1]
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0


@one_backend
def test_a_sentence_through_a_recipe_and_an_encoder(tmp_path, capsys):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "un": 1, "##kind": 2, "film": 3}))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text("{}")
    tokens, sentences = Tokens(tmp_path), ["unkind film", "film"] * 6
    inputs = {"said": tokens(sentences), "voice": normal(12, 9, 3)}
    data = mmf.data.from_arrays(inputs, np.arange(12.0), text=sentences, extractors={"said": tokens})
    encoders = {"said": keras.layers.Embedding(4, 5), "voice": keras.layers.Conv1D(4, 3, strides=3)}
    model = small("mult", data, encoders=encoders)

    found = explain(model, data.train, list(data.train.text).index("unkind film"))
    rows, columns = found.steps["attention/said/voice"]
    assert (rows.words, columns.positions.tolist()) == (["un", "kind", "film"], [0, 3, 6])
    assert [list(changes) for changes in found.changes.values()] == [["dropped"], ["dropped", "noisy"]]

    model.save(path := tmp_path / "model.keras")
    command = ["explain", str(path), "--text", "film unkind", "--output", str(tmp_path), "--figure", "streams"]
    assert main(command) == 0
    with np.load(tmp_path / "arrays.npz") as arrays, pytest.warns(UserWarning, match="'voice'.*count as missing"):
        assert arrays["words/-1/self_attention/said"].tolist() == ["film", "un", "kind"]
        close(arrays["output"], mmf.predict(model, text="film unkind")[0])
    assert main([*command, "--index", "1"]) == 1
    assert "are for a dataset" in capsys.readouterr().err

    (tmp_path / "tokenizer.json").unlink()
    with pytest.warns(UserWarning, match="are numbered"):
        assert explain(model, data.train, 0).steps["attention/said/voice"][0].words is None
