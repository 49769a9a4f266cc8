"""What a model remembers of its data: the reading, its ranges, and salted hashes of its samples and groups."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keras_mmfusion.data.names import id_key
from keras_mmfusion.data.ranges import widened
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.data.split import Split, fingerprint
from keras_mmfusion.data.splitting import hashes

Record = Mapping[str, Any]
_PASSAGE_STEPS = 8


def remembered(provenance: Record | None, split: Split, has_past: bool) -> dict[str, Any]:
    """The provenance with this split added. `has_past` is for a model that was trained before it had any."""
    record: dict[str, Any] = {
        "salt": f"{int(split.content_keys.sum()) >> 16:x}",
        "complete": not has_past,
        **(provenance or {}),
    }
    role = "valid" if split.name == "valid" else "train"
    marks = np.union1d(_known(record, role), _kept_marks(split, record["salt"]))
    record[role] = base64.b64encode(marks.astype("<u8").tobytes()).decode()
    if Reading.of(split.spec).timed or not record.get("reading"):
        record["reading"] = split.spec.reading
    record["ranges"] = widened(record.get("ranges"), split.streams)
    return record


def seen(provenance: Record | None, training_record: Record | None, split: Split) -> np.ndarray:
    """Which samples the split's name passes off as unseen, though the model saw them or their group."""
    none = np.zeros(len(split), bool)
    if split.name == "train":
        return none
    if training_record and not (provenance and provenance.get("complete")) and Reading.of(split.spec).drawn:
        _check_same_draw(training_record["data_hash"], split)
    if not provenance or "salt" not in provenance:  # a preset has no hashes
        return none
    trained = _known(provenance, "train")
    known = trained if split.name == "valid" else np.union1d(trained, _known(provenance, "valid"))
    found = _among(known, split, provenance["salt"])
    # Twins and shared people within the very dataset that it trained on are that dataset's own design.
    others = split.fitted_on[: 1 if split.name == "valid" else 2]
    if found.any() and others and not any(np.isin(split.ids, part.ids).any() for part in others):
        own = np.concatenate([_kept_marks(part, provenance["salt"]) for part in others])
        if np.isin(known, own).all():
            return none
        if np.isin(own, known).all():  # after `weights=`, the model has seen other data too
            return _among(np.setdiff1d(known, own), split, provenance["salt"])
    return found


def _among(known: np.ndarray, split: Split, salt: str) -> np.ndarray:
    found = np.asarray(np.isin(_marks(split, salt), known).any(axis=0))
    for row, _, passages in _passages(split, salt) if len(known) else ():
        found[row] |= (known.take(np.searchsorted(known, passages), mode="clip") == passages).any()
    # The stub at a recording's end is too short to be known by itself.
    recordings = np.char.rpartition(split.ids.astype(str), "@")[:, 0]
    steps = np.max([stream.lengths for stream in split.streams.values()], axis=0)
    stubs = (recordings != "") & (steps < min(steps.max(), 2 * _PASSAGE_STEPS))
    return found | (stubs & np.isin(recordings, recordings[found]))


def _check_same_draw(data_hash: str, split: Split) -> None:
    if not split.fitted_on or fingerprint(split.fitted_on[0].spec, *split.fitted_on) != data_hash:
        raise ValueError(
            "The model does not record which samples it was trained on, and this data's splits were drawn anew, so "
            f"its {split.name} split may hold some of them. Name the test samples: add a column 'split', or give "
            "split={'train': ids, 'test': ids} (--split-table FILE). If all are new, give split='test' (--all)."
        )


def _known(record: Record, role: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(record.get(role, "")), "<u8")


def _kept_marks(split: Split, salt: str) -> np.ndarray:
    """With each sample's first, middle and last passage, since a window that overlaps it holds one of them."""
    kept = [_marks(split, salt).ravel()]
    for _, steps, passages in _passages(split, salt):
        for first in (0, len(passages) // 2, len(passages) - 1):
            # A level or a ramp recurs in other recordings.
            if len(set(np.diff(steps[first : first + len(steps) - len(passages) + 1], axis=0).round(5).flat[:64])) > 5:
                kept.append(passages[first, None].copy())
    return np.concatenate(kept)


def _passages(split: Split, salt: str) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each stream of each timed sample: its row, its steps, and a hash of every short run of them."""
    for stream in split.streams.values() if Reading.of(split.spec).timed else ():
        across, along = np.split(hashes(range(stream.width + _PASSAGE_STEPS), salt) | np.uint64(1), [stream.width])
        for row, steps in enumerate(stream.real_steps()):
            run = _PASSAGE_STEPS if len(steps) >= 2 * _PASSAGE_STEPS else _PASSAGE_STEPS // 2
            if len(steps) >= run:
                bits = np.ascontiguousarray(steps, "float32").view("uint32")
                yield row, steps, np.correlate(bits @ across, along[:run])


def _marks(split: Split, salt: str) -> np.ndarray:
    """Hashes [kinds, samples], of which any one identifies a sample or its group.

    Studies reuse ids such as 1, so an id counts only together with the rough values of one of its streams.
    """
    rows = [hashes(split.content_keys.tolist(), salt)]
    ids = [id_key(str(name)) for name in split.ids.tolist()]
    for name, stream in split.streams.items():
        rough = [[f"{x:.2g}" for x in steps.flat[:: steps.size // 4 + 1].tolist()] for steps in stream.real_steps()]
        marks = hashes(zip(ids, rough, strict=True), f"{salt}/{name}")
        rows.append(np.where([len(set(values)) > 2 for values in rough], marks, rows[0]))
    if split.groups is not None:
        names, members = np.unique(split.groups, return_inverse=True)
        rows.append(hashes((id_key(str(name)) for name in names.tolist()), f"{salt}/group")[members])
    return np.stack(rows)
