import numpy as np
import pytest

import keras_mmfusion as mmf
from tests.data import layouts
from tests.data.layouts import Clips, dump, joined, load, same, samples
from tests.helpers import close, normal, randomize, small

pytestmark = pytest.mark.one_backend
ALIGNED = ["mult", "multibench", "mmsa", "mag_bert", "mfn", "mfn_new_data"]
LAYOUTS = [*ALIGNED, "mult_unaligned", "mult_with_opposite_sides", "mmsa_unaligned", "csd", "own_files"]


def open_as(layout, folder, clips, **options):
    folder.mkdir(exist_ok=True)
    if layout == "mag_bert":
        options["word_vectors"] = clips.vectors()
    if layout == "csd":
        options["split"] = "test"
    return load(getattr(layouts, layout)(folder, clips), **options)[0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_clips(layout, clips, tmp_path):
    data = open_as(layout, tmp_path, clips)
    assert (data.spec.task, data.spec.num_outputs, data.spec.aligned) == ("regression", 1, layout in ALIGNED)
    assert layout == "csd" or [len(data.train), len(data.valid), len(data.test)] == clips.sizes
    assert joined(data, "labels") == clips.labels.tolist()
    for name, expected in clips.streams.items():
        same(samples(data, name), expected)


def test_every_layout_of_mosi_gives_the_same_predictions(shared, tmp_path):
    file = dict(np.load(shared / "data" / "mosi_aligned_valid" / "valid.npz"))
    ids = sorted((name.rsplit("_", 1)[0], int(name.rsplit("_", 1)[1]), row) for row, name in enumerate(file["id"]))[::3]
    rows = [row for _, _, row in ids]
    # The widths that MFN's file has.
    widths = {"text": 300, "audio": 5, "vision": 20}
    streams = {name: [file[name][row, : file["text_lengths"][row], :w] for row in rows] for name, w in widths.items()}
    clips = Clips(streams, file["label"][rows], [key[:2] for key in ids], [len(rows) - 20, 10, 10], steps=50)
    model = randomize(small("mfn", widths))
    expected = mmf.predict(model, streams)
    for layout in LAYOUTS:
        data = open_as(layout, tmp_path / layout, clips, **({} if layout == "csd" else {"split": "test"}))
        close(mmf.predict(model, data.test), expected)
        assert data.test.labels.tolist() == clips.labels.tolist()


@pytest.mark.parametrize(
    ("layout", "first"),
    [("mult", "video0_0_1"), ("multibench", "video0[0]"), ("mmsa", "video0$_$0"), ("mag_bert", "video0[0]")],
)
def test_ids_and_videos(layout, first, clips, tmp_path):
    data = open_as(layout, tmp_path, clips)
    assert (data.train.ids[0], joined(data, "groups")) == (first, [video for video, _ in clips.ids])


@pytest.mark.parametrize(("layout", "side"), [("mult", "left"), ("mfn", "left"), ("mmsa", "right")])
def test_imported_weights_get_the_padding(layout, side, clips, tmp_path):
    model = small("mfn", {"text": 300, "audio": 5, "vision": 20}, padding_is_data=True)
    arrays = {
        name: clips.padded(name, side, fill=0.7 * (name == "text" and layout == "mmsa"))[-2:] for name in clips.streams
    }
    kept = open_as(layout, tmp_path, clips, keep_padding=True)
    close(mmf.predict(model, kept.test), model.predict_on_batch(arrays))
    with pytest.raises(ValueError, match="keep_padding=True"):
        mmf.evaluate(model, open_as(layout, tmp_path, clips).test)


def test_a_first_word_with_no_vector_is_not_padding(clips, tmp_path):
    text = clips.padded("text", "left")
    text[0, -3] = 0
    data, _ = load(layouts.mult(tmp_path, clips, text=text))
    same(samples(data, "audio"), clips.streams["audio"])


def test_padding_that_was_scaled_with_the_audio_is_still_padding(clips, tmp_path):
    data, _ = load(layouts.mult(tmp_path, clips, audio=clips.padded("audio", "left", fill=-0.4)))
    same(samples(data, "audio"), clips.streams["audio"])


def test_mmsa_keeps_its_zero_rows_and_a_face_that_comes_back(clips, tmp_path):
    audio = clips.padded("audio", "right")
    audio[:-1, 0] = 0
    data, _ = load(layouts.mmsa(tmp_path, clips, audio=audio))
    assert [len(x) for x in samples(data, "audio")] == clips.lengths().tolist()
    assert data.train.text[0] == "w0.0 w0.1 w0.2"
    stated = np.where(np.arange(12) == 2, 2, clips.lengths())
    data, said = load(layouts.mmsa_unaligned(tmp_path, clips, vision_lengths=stated))
    same(samples(data, "vision"), clips.streams["vision"])
    assert "goes on after the zero row at which its stated length ends: 1." in said


def test_mmsa_has_other_labels(clips, tmp_path):
    path = layouts.mmsa(tmp_path, clips, regression_labels_A=-clips.labels)
    assert joined(load(path, label="regression_labels_A")[0], "labels") == (-clips.labels).tolist()
    classes = load(path, task="classification")[0]
    assert [classes.spec.class_names[label] for label in classes.train.labels[[0, -1]]] == ["negative", "positive"]


def test_a_single_clip_serves_only_for_predicting(tmp_path):
    clip = {"text": normal(6, 4), "text_bert": np.array([[1] * 6, [1] * 4 + [0] * 2, [0] * 6]), "audio": normal(9, 2)}
    data, _ = load(dump(tmp_path / "clip.pkl", clip))
    model = small("mfn", {"text": 4, "audio": 2})
    close(mmf.predict(model, data.test), mmf.predict(model, {"text": [clip["text"][:4]], "audio": [clip["audio"]]}))
    with pytest.raises(ValueError, match="has no labels"):
        mmf.evaluate(model, data.test)


@pytest.mark.parametrize("yes", [[0, 1], [1, 0]])
def test_iemocap_is_four_binary_labels(yes, clips, tmp_path):
    present = np.eye(4, dtype=int)[np.arange(12) % 4]
    data, _ = load(layouts.mult(tmp_path, clips, labels=np.where(present[..., None], yes, yes[::-1]), id=None))
    assert (data.spec.task, data.spec.class_names) == ("multilabel", ("neutral", "happy", "sad", "angry"))
    assert joined(data, "labels") == present.tolist()


@pytest.mark.parametrize("no", [0.0, -1.0])
def test_humour_and_sarcasm_are_two_classes(no, clips, tmp_path):
    data, _ = load(layouts.mult(tmp_path, clips, labels=np.tile([no, 1.0], 6).reshape(12, 1, 1)))
    assert (data.spec.task, joined(data, "labels")) == ("classification", [0, 1] * 6)


def test_moseis_label_columns_have_names(clips, tmp_path):
    path = layouts.multibench(tmp_path, clips)
    assert "the first is used" in load(path)[1]
    data, _ = load(path, label=["fear", "sentiment"])
    assert data.spec.class_names == ("fear", "sentiment")
    close(data.train.labels[0], [0.3, -3])
    assert load(path, like=data.spec)[0].fingerprint() == data.fingerprint()


def test_words_without_vectors_are_kept_and_can_become_a_stream(clips, tmp_path):
    path = layouts.mag_bert(tmp_path, clips)
    data, said = load(path)
    assert (list(data.spec.streams), data.train.text[0]) == (["audio", "vision"], "w0.0 w0.1 w0.2")
    assert "no text stream" in said
    (tmp_path / "glove.txt").write_text("3 2\nw0.0 1 2\n. . . 5 5\nw0.2 3 4\n")
    data, said = load(path, word_vectors=tmp_path / "glove.txt")
    assert samples(data, "text")[0].tolist() == [[1, 2], [0, 0], [3, 4]]
    assert f"Words with no vector, which are rows of zeros: {clips.lengths().sum() - 2}." in said


def test_dirty_values_are_counted_and_train_to_a_finite_loss(clips, tmp_path):
    audio, vision = clips.padded("audio", "left"), clips.padded("vision", "left")
    audio[0, -1, :2], audio[1, -2, 0], audio[3, -1, 1], vision[[2, 5]] = -np.inf, np.nan, 1e300, 0
    data, said = load(layouts.mult(tmp_path, clips, audio=audio, vision=vision))
    assert "'audio' has 4 non-finite values" in said
    assert "'vision' is all zero in 2 of 12 samples" in said
    assert np.flatnonzero(data.train.streams["vision"].lengths == 0).tolist() == [2, 5]
    last_batch_of_one = data.train.batches(7)
    assert np.isfinite(small("mfn", data).fit(last_batch_of_one, epochs=2, verbose=0).history["loss"]).all()


def test_poms_streams_of_zeros_are_missing_on_request(shared):
    data, said = load(shared / "data" / "pom")
    assert "'vision' is all zero in 486 of 903 samples, which is a reading" in said
    assert "17 label columns have no names" in said
    assert data.train.streams["vision"].lengths.all()
    assert np.sum(load(shared / "data" / "pom", keep_zeros=False)[0].train.streams["vision"].lengths == 0) == 322


def test_mmsa_padded_at_the_start(clips, tmp_path):
    arrays = {name: clips.padded(name, "left", 11 * (name != "text")) for name in clips.streams}
    lengths = {f"{name}_lengths": clips.lengths(name) for name in ("audio", "vision")}
    for stated in (lengths, {}):
        data, _ = load(layouts.mmsa(tmp_path, clips, text_bert=None, **arrays, **stated))
        for name, expected in clips.streams.items():
            same(samples(data, name), expected)


def test_mfn_without_its_text(clips, tmp_path):
    (layouts.mfn_new_data(tmp_path, clips) / "text_train_emb.h5").unlink()
    same(samples(load(tmp_path, streams=["audio", "vision"])[0], "audio"), clips.streams["audio"])


def test_the_format_gives_the_sentiment_scale(clips, tmp_path):
    assert load(layouts.mmsa(tmp_path, clips))[0].reading.sentiment
    assert not load(layouts.mmsa(tmp_path, clips, regression_labels=clips.labels / 3))[0].reading.sentiment


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": np.where(np.arange(12) == 3, np.nan, 0.5)}, "label of sample 'video1_1_2' is missing"),
        ({"id": np.array(list("abcdefghijka"))}, "id 'a' occurs 2 times"),
        ({"labels": None}, "has no labels"),
        (
            {"audio": np.array([normal(8, 5 + (row == 4)) for row in range(12)] + [None], object)[:12]},
            "'audio' of sample 'video2_0_1' has 6 features",
        ),
    ],
)
def test_a_faulty_pickle_is_named(changes, message, clips, tmp_path):
    with pytest.raises(ValueError, match=rf"data\.pkl.*{message}"):
        load(layouts.mult(tmp_path, clips, **changes))


@pytest.mark.parametrize(
    ("layout", "file"),
    [("mult", "data.pkl"), ("mfn", "X_valid.h5"), ("csd", "sequence7.csd"), ("own_files", "text/clip3.npy")],
)
def test_a_truncated_file_is_named(layout, file, clips, tmp_path):
    path = getattr(layouts, layout)(tmp_path, clips)
    whole = (tmp_path / file).read_bytes()
    (tmp_path / file).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ValueError, match=f"{file}' is not a whole"):
        load(path)


def test_content_tells_the_format_and_idle_options_are_refused(clips, tmp_path):
    path = layouts.mmsa(tmp_path, clips).rename(tmp_path / "download.bin")
    assert mmf.data.inspect(path)["format"] == "MMSA pickle"
    with pytest.raises(ValueError, match="`window` does not apply"):
        load(path, window=2)
    with pytest.raises(ValueError, match=r"not a pickle of MulT.*\['weights'\]"):
        load(dump(path, {"weights": 1}))
