"""A dataset and its splits."""

import hashlib
import json
from dataclasses import dataclass, replace

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.batches import Batches
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.splitting import SPLITS
from keras_mmfusion.spec import Spec


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Samples with their labels.

    Attributes:
        labels: Class indices [N] into `spec.class_names`, or float32 targets [N] or [N, outputs].
        ids: Each sample's id.
        groups: Each sample's group, or None.
        prior: The training split's majority class or mean target: what the baseline predicts.
        uneven: Whether the dataset has masked steps, missing streams, or lengths that vary.
    """

    name: str
    spec: Spec
    streams: dict[str, Ragged]
    labels: np.ndarray
    ids: np.ndarray
    groups: np.ndarray | None
    prior: np.ndarray
    uneven: bool

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Split({self.name!r}, {len(self)} samples)"

    def select(self, rows: np.ndarray, name: str | None = None) -> "Split":
        """Some of the samples, by index. The values are shared, not copied."""
        return replace(
            self,
            name=name or self.name,
            streams={key: stream.select(rows) for key, stream in self.streams.items()},
            labels=self.labels[rows],
            ids=self.ids[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    def target_rows(self) -> np.ndarray:
        """Every real target, as [rows, outputs]: a row for each sample, or for each of its steps."""
        return self.labels.reshape(-1, self.spec.num_outputs)

    def require_samples(self) -> "Split":
        if not len(self):
            raise ValueError(f"The {self.name} split is empty.")
        return self

    def batches(self, batch_size: int = 32, *, shuffle: bool | None = None, seed: int = 0) -> Batches:
        """Batches for `fit`, `evaluate` and `predict`, with every sample exactly once an epoch.

        Args:
            batch_size: The number of samples in a batch. One batch may be smaller.
            shuffle: Whether to batch samples of similar length together, in a new random order each epoch.
                By default only the training split does, and the others keep their order.
            seed: The seed of that order.
        """
        shuffle = self.name == "train" if shuffle is None else shuffle
        return Batches(self.require_samples(), checks.positive("batch_size", batch_size), shuffle, seed)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Three splits that share a `Spec`. Make one with `from_arrays` or `load`."""

    spec: Spec
    train: Split
    valid: Split
    test: Split

    def __getitem__(self, name: str) -> Split:
        return getattr(self, checks.one_of("split", name, SPLITS))

    def __repr__(self) -> str:
        sizes = "/".join(str(len(self[name])) for name in SPLITS)
        streams = ", ".join(f"{name} {width}" for name, width in self.spec.streams.items())
        return f"Dataset({sizes} samples; streams {streams}; {self.spec.task}, {self.spec.num_outputs} outputs)"

    def fingerprint(self) -> str:
        """A SHA-256 of all that training depends on: the spec, and the training and validation splits."""
        digest = hashlib.sha256(json.dumps(self.spec.to_config()).encode())
        for split in (self.train, self.valid):
            digest.update(split.labels.tobytes())
            for stream in split.streams.values():
                digest.update(stream.lengths.astype("int64").tobytes())
                for start, length in zip(stream.starts, stream.lengths, strict=True):
                    digest.update(stream.values[start : start + length].tobytes())
                    if stream.real is not None:
                        digest.update(stream.real[start : start + length].tobytes())
        return digest.hexdigest()
