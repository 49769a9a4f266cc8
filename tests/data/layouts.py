"""Writes the same clips in each benchmark's layout."""

import pickle
import warnings
from typing import NamedTuple

import h5py
import numpy as np

import keras_mmfusion as mmf

SPLITS = ("train", "valid", "test")


class Clips(NamedTuple):
    streams: dict
    labels: np.ndarray
    ids: list  # (video, number)
    sizes: list
    steps: int

    def rows(self):
        return dict(zip(SPLITS, np.split(np.arange(len(self.labels)), np.cumsum(self.sizes)[:-1]), strict=True))

    def lengths(self, name="text"):
        return np.array([len(sample) for sample in self.streams[name]])

    def padded(self, name, side, extra=0, fill=0.0):
        samples, steps = self.streams[name], self.steps + extra
        array = np.full((len(samples), steps, samples[0].shape[1]), fill)
        for row, sample in enumerate(samples):
            array[row, slice(steps - len(sample), None) if side == "left" else slice(len(sample))] = sample
        return array

    def words(self):
        return [[f"w{row}.{step}" for step in range(length)] for row, length in enumerate(self.lengths())]

    def vectors(self):
        pairs = zip(self.words(), self.streams["text"], strict=True)
        return {word: vector for words, text in pairs for word, vector in zip(words, text, strict=True)}


def load(path, **options):
    """The dataset, and all that it warned of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = mmf.data.load(path, **options)
    return data, "\n".join(str(warning.message) for warning in caught)


def samples(data, name):
    return [steps for split in SPLITS for steps in data[split].streams[name].real_steps()]


def joined(data, part):
    return np.concatenate([getattr(data[split], part) for split in SPLITS]).tolist()


def same(actual, expected):
    assert [len(x) for x in actual] == [len(x) for x in expected]
    np.testing.assert_allclose(np.concatenate(actual), np.concatenate(expected), rtol=1e-6, atol=1e-6)


def dump(path, content, protocol=4):
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def nested(clips, arrays):
    arrays = {key: value for key, value in arrays.items() if value is not None}
    return {split: {key: np.asarray(x)[rows] for key, x in arrays.items()} for split, rows in clips.rows().items()}


def mult(folder, clips, **changes):
    arrays = {name: clips.padded(name, "left") for name in clips.streams}
    ids = np.array([[video, str(number), str(number + 1)] for video, number in clips.ids], "S")
    return dump(
        folder / "data.pkl", nested(clips, {**arrays, "labels": clips.labels[:, None, None], "id": ids, **changes})
    )


def mult_unaligned(folder, clips):
    return mult(folder, clips, audio=clips.padded("audio", "right", 9), vision=clips.padded("vision", "right", 20))


def mult_with_opposite_sides(folder, clips):
    return mult(folder, clips, audio=clips.padded("audio", "right"), vision=clips.padded("vision", "right"))


def multibench(folder, clips):
    columns = np.concatenate([clips.labels[:, None], np.full((len(clips.labels), 6), 0.3)], axis=1)
    return mult(folder, clips, labels=columns[:, None], id=np.array([f"{v}[{n}]" for v, n in clips.ids], object))


def mmsa(folder, clips, **changes):
    mask = np.arange(clips.steps) < clips.lengths()[:, None]
    arrays = {
        **{name: clips.padded(name, "right", fill=0.7 * (name == "text")) for name in clips.streams},
        "text_bert": np.stack([101.0 * mask, mask, 0 * mask], axis=1),
        "regression_labels": clips.labels,
        "classification_labels": np.sign(clips.labels) + 1,
        "raw_text": [" ".join(words) for words in clips.words()],
        "id": [f"{video}$_${number}" for video, number in clips.ids],
    }
    content = nested(clips, arrays | changes)
    for part in content.values():
        part.update({key: part[key].tolist() for key in part if key.endswith("_lengths") or key == "id"})
    return dump(folder / "data.pkl", content)


def mmsa_unaligned(folder, clips, **changes):
    arrays = {name: clips.padded(name, "right", 11) for name in ("audio", "vision")}
    return mmsa(folder, clips, **arrays | {f"{name}_lengths": clips.lengths(name) for name in arrays} | changes)


def mag_bert(folder, clips):
    items = [
        ((words, clips.streams["vision"][row], clips.streams["audio"][row]), label, "{}[{}]".format(*clips.ids[row]))
        for row, words in enumerate(clips.words())
        for label in [clips.labels[row].reshape(1, 1) if row % 2 else float(clips.labels[row])]
    ]
    parts = ([items[row] for row in rows] for rows in clips.rows().values())
    return dump(folder / "data.pkl", dict(zip(("train", "dev", "test"), parts, strict=True)))


def _h5_files(folder, clips, key, arrays):
    for split, rows in clips.rows().items():
        for name, array in arrays.items():
            with h5py.File(folder / name.format(split), "w") as file:
                file[key] = array[rows].astype("float64")
    return folder


def mfn(folder, clips):
    both = np.concatenate([clips.padded(name, "left") for name in ("text", "audio", "vision")], axis=2)
    return _h5_files(folder, clips, "data", {"X_{}.h5": both, "y_{}.h5": clips.labels})


def mfn_new_data(folder, clips):
    files = {"text_{}_emb.h5": "text", "audio_{}.h5": "audio", "video_{}.h5": "vision"}
    arrays = {file: np.pad(clips.padded(name, "left"), [(0, 0), (0, 2), (0, 0)]) for file, name in files.items()}
    return _h5_files(folder, clips, "d1", {**arrays, "y_{}.h5": clips.labels})


def write_csd(path, root, recordings, names=None):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for key, (intervals, features) in recordings.items():
            file[f"{root}/data/{key}/features"], file[f"{root}/data/{key}/intervals"] = features, intervals
        file[f"{root}/metadata/dimension names"] = np.array([names or "unknown"], h5py.string_dtype())


def csd(folder, clips):
    """A word lasts a second, and clip n of a video starts at 100 n."""
    roots = {"text": "glove_vectors", "audio": "COVAREP", "vision": "FACET 4.2", "labels": "Opinion Segment Labels"}
    for name, root in roots.items():
        videos = {}
        for row, (video, number) in enumerate(clips.ids):
            steps = 100.0 * number + np.arange(clips.lengths()[row])[:, None] + [0, 1]
            part = (
                ([[steps.min(), steps.max()]], [[clips.labels[row]]])
                if name == "labels"
                else (steps, clips.streams[name][row])
            )
            videos.setdefault(video, []).append(part)
        recordings = {key: [np.concatenate(x) for x in zip(*parts, strict=True)] for key, parts in videos.items()}
        write_csd(folder / f"sequence{len(root)}.csd", root, recordings)
    return folder


def own_files(folder, clips):
    lines = ["id,split,label"]
    for split, rows in clips.rows().items():
        for row in rows:
            lines.append(f"clip{row},{split},{float(clips.labels[row])}")
            for name, stream in clips.streams.items():
                (folder / name).mkdir(exist_ok=True)
                if name == "text":
                    np.save(folder / name / f"clip{row}.npy", stream[row])
                else:
                    np.savetxt(folder / name / f"clip{row}.csv", stream[row], "%.9g", ",")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def write_push(path, lengths, seed=0):
    random = np.random.default_rng(seed)
    with h5py.File(path, "w") as file:
        for number, steps in enumerate(lengths):
            position = random.normal(size=(steps, 3))
            arrays = {"image": random.random((steps, 32, 32)), "eef_pos": position, "force": np.zeros((steps, 6))}
            arrays |= {"contact": np.arange(steps) // 5 % 2, "Cylinder0_pos": 2 * position + 1}
            for key, array in arrays.items():
                file.create_dataset(f"trajectory{number}/{key}", data=array, dtype="float32", compression="gzip")
    return path
