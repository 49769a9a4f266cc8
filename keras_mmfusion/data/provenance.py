"""What a model remembers of its data: the reading, and salted hashes of the samples and groups that it saw."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_mmfusion.data.names import id_key
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.data.split import Split, fingerprint
from keras_mmfusion.data.splitting import hashes

Record = Mapping[str, Any]


def remembered(provenance: Record | None, split: Split, has_past: bool) -> dict[str, Any]:
    """The provenance with this split added. `has_past` is for a model that was trained before it had any."""
    record: dict[str, Any] = dict(
        provenance or {"salt": f"{int(split.content_keys.sum()) >> 16:x}", "complete": not has_past}
    )
    role = "valid" if split.name == "valid" else "train"
    marks = np.union1d(_known(record, role), _marks(split, record["salt"]))
    record[role] = base64.b64encode(marks.astype("<u8").tobytes()).decode()
    if Reading.of(split.spec).timed or not record.get("reading"):
        record["reading"] = split.spec.reading
    return record


def seen(provenance: Record | None, training_record: Record | None, split: Split) -> np.ndarray:
    """Which samples the split's name passes off as unseen, though the model saw them or their group."""
    none = np.zeros(len(split), bool)
    if split.name == "train":
        return none
    if training_record and not (provenance and provenance["complete"]) and Reading.of(split.spec).drawn:
        _check_same_draw(training_record["data_hash"], split)
    if not provenance:
        return none
    trained = _known(provenance, "train")
    known = trained if split.name == "valid" else np.union1d(trained, _known(provenance, "valid"))
    found = np.isin(_marks(split, provenance["salt"]), known).any(axis=0)
    # Twins and shared people within the very dataset that it trained on are that dataset's own design.
    others = split.fitted_on[: 1 if split.name == "valid" else 2]
    if found.any() and others and not any(np.isin(split.ids, part.ids).any() for part in others):
        own = np.concatenate([_marks(part, provenance["salt"]).ravel() for part in others])
        if np.isin(known, own).all():
            return none
    return np.asarray(found)


def _check_same_draw(data_hash: str, split: Split) -> None:
    if not split.fitted_on or fingerprint(split.fitted_on[0].spec, *split.fitted_on) != data_hash:
        raise ValueError(
            "The model does not record which samples it was trained on, and this data's splits were drawn anew, so "
            f"its {split.name} split may hold some of them. Name the test samples: add a column 'split', or give "
            "split={'train': ids, 'test': ids} (--split-table FILE). If all are new, give split='test' (--all)."
        )


def _known(record: Record, role: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(record.get(role, "")), "<u8")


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
