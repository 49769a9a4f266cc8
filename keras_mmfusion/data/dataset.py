"""A dataset and its splits."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data import storage
from keras_mmfusion.data.batches import Batches
from keras_mmfusion.data.labels import class_indices
from keras_mmfusion.data.names import fold, positions
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.splitting import SPLITS
from keras_mmfusion.spec import Spec


def real_anywhere(streams: Mapping[str, Ragged], steps: int) -> np.ndarray:
    """The steps [samples, steps] at which any of these aligned streams is real."""
    return np.any([stream.mask(steps) for stream in streams.values()], axis=0)


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Samples with their labels.

    Attributes:
        labels: Class indices [N] into `spec.class_names`, or float32 targets [N] or [N, outputs]. Targets at
            every step are [N, steps, outputs], with zeros where no stream is real. With no labels, it is [N, 0].
        ids: Each sample's id.
        groups: Each sample's group, or None.
        prior: The training split's majority class or mean target: what the baseline predicts.
        uneven: Whether the dataset has masked steps, missing streams, or lengths that vary.
        text: Each sample's transcript, if the file had one.
    """

    name: str
    spec: Spec
    streams: dict[str, Ragged]
    labels: np.ndarray
    ids: np.ndarray
    groups: np.ndarray | None
    prior: np.ndarray
    uneven: bool
    text: np.ndarray | None = None

    @property
    def labelled(self) -> bool:
        return self.labels.shape[1:] != (0,)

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
            text=None if self.text is None else self.text[rows],
        )

    def like(self, spec: Spec, labels: bool = True) -> "Split":
        """The split with its named columns and, with `labels`, its classes or targets in a model's order."""
        streams, names = dict(self.streams), dict(self.spec.feature_names)
        for name, wanted in spec.feature_names.items():
            if names.get(name, wanted) != wanted:
                columns = positions(wanted, names[name], f"Stream {name!r} lacks columns that the model reads: it")
                streams[name], names[name] = streams[name].select_columns(columns), wanted
        widths = {name: stream.width for name, stream in streams.items()}
        split = replace(self, streams=streams, spec=replace(self.spec, streams=widths, feature_names=names))
        if labels and self.labelled and spec.task == self.spec.task and spec.class_names:
            return split._with_outputs(spec.class_names)
        return split

    def _with_outputs(self, wanted: tuple[str, ...]) -> "Split":
        found = self.spec.class_names
        if self.spec.task == "classification" and all(name.lstrip("-").isdigit() for name in wanted):
            # The model's classes are named by numbers, so bare numbers in the data are names too, not indices.
            found = found or tuple(map(str, range(self.spec.num_outputs)))
        if found is None or found == wanted:
            return self
        if self.spec.task == "classification":
            labels = class_indices(np.array(found)[self.labels], wanted, self.ids)
            majority = found[int(self.prior)]
            known = [index for index, name in enumerate(wanted) if fold(name) == fold(majority)]
            prior = np.asarray(known[0] if known else -1)
        else:
            columns = positions(wanted, found, "The data lacks labels that the model predicts: it")
            labels, prior = (
                (np.atleast_1d(x)[..., columns] for x in (self.labels, self.prior))
                if len(found) > 1
                else (self.labels, self.prior)
            )
        spec = replace(self.spec, num_outputs=len(wanted), class_names=wanted)
        return replace(self, spec=spec, labels=labels, prior=prior)

    def real_steps(self) -> np.ndarray:
        """For targets at every step: those steps [N, steps] of `labels` at which any stream is real."""
        return real_anywhere(self.streams, self.labels.shape[1])

    def target_rows(self) -> np.ndarray:
        """Every real target, as [rows, outputs]: a row for each sample, or for each of its steps."""
        labels = self.require_labels().labels
        if self.spec.per_step:
            return labels[self.real_steps()]
        return labels[:, None] if labels.ndim == 1 else labels

    def require_labels(self) -> "Split":
        if not self.labelled:
            raise ValueError("This data has no labels, so it serves only for `mmf.predict`.")
        return self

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
        return Batches(
            self.require_samples().require_labels(), checks.positive("batch_size", batch_size), shuffle, seed
        )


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

    def like(self, spec: Spec) -> "Dataset":
        """The dataset with its named columns, classes and targets in a model's order."""
        splits = [self[name].like(spec) for name in SPLITS]
        return Dataset(splits[0].spec, *splits)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a folder that `load` opens memory-mapped. `overwrite` replaces only another saved dataset."""
        storage.write(self, Path(folder), overwrite)

    def fingerprint(self) -> str:
        """A SHA-256 of all that training depends on: the spec, and the training and validation splits."""
        digest = hashlib.sha256(json.dumps(self.spec.to_config()).encode())
        for split in (self.train, self.valid):
            digest.update(split.labels.tobytes())
            for stream in split.streams.values():
                digest.update(stream.lengths.astype("int64").tobytes())
                for steps, real in stream.samples():
                    digest.update(np.ascontiguousarray(steps).data)
                    if real is not None:
                        digest.update(real.tobytes())
        return digest.hexdigest()
