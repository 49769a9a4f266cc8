"""One split of a dataset: samples with their labels."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.batches import Batches
from keras_mmfusion.data.labels import class_indices
from keras_mmfusion.data.names import positions
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.data.splitting import content_keys
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of


def real_anywhere(streams: Mapping[str, Ragged], steps: int) -> np.ndarray:
    """The steps [samples, steps] at which any of these aligned streams is real."""
    return np.any([stream.mask(steps) for stream in streams.values()], axis=0)


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Samples with their labels.

    Attributes:
        labels: Class indices [N] into `spec.class_names`, or float32 targets [N] or [N, outputs]. Targets at
            every step are [N, steps, outputs], with zeros where no stream is real. A target that is not known is NaN.
            With no labels, it is [N, 0].
        ids: Each sample's id.
        groups: Each sample's group, or None.
        prior: The training split's majority class or mean target: what the baseline predicts.
        uneven: Whether the dataset has masked steps, missing streams, or lengths that vary.
        text: Each sample's transcript, if the file had one.
        fitted_on: The training and validation splits that were made with this one.
        weights: How much each sample counts in training, or None.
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
    fitted_on: tuple["Split", ...] = ()
    weights: np.ndarray | None = None

    @cached_property
    def content_keys(self) -> np.ndarray:
        """For each sample, a hash of its values."""
        return content_keys(self.streams)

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
            weights=None if self.weights is None else self.weights[rows],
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
        if labels and self.labelled and spec.task == self.spec.task:
            return split._with_classes(spec) if task_of(spec).exclusive else split._with_targets(spec.class_names)
        return split

    def _with_classes(self, spec: Spec) -> "Split":
        found = self.spec.class_names or tuple(map(str, range(self.spec.num_outputs)))
        wanted = spec.class_names or tuple(map(str, range(spec.num_outputs)))
        numbered = [all(name.lstrip("-").isdigit() for name in names) for names in (found, wanted)]
        if found == wanted or (not numbered[0] and not spec.class_names):
            return self
        # Numbers are indices, unless the model's classes are named by numbers too.
        names = tuple(map(str, range(len(wanted)))) if numbered == [True, False] else wanted
        labels = class_indices(np.array(found)[self.labels], names, self.ids)
        prior = class_indices(np.array([found[int(self.prior)]]), names, None)[0] if self.prior >= 0 else -1
        spec = replace(self.spec, num_outputs=len(wanted), class_names=spec.class_names)
        return replace(self, spec=spec, labels=labels, prior=np.asarray(prior))

    def _with_targets(self, wanted: tuple[str, ...] | None) -> "Split":
        found = self.spec.class_names
        if not found or not wanted or found == wanted:
            return self
        columns = positions(wanted, found, "The data lacks labels that the model predicts: it")
        labels, prior = (x[..., columns] if len(found) > 1 else x for x in (self.labels, self.prior))
        spec = replace(self.spec, num_outputs=len(wanted), class_names=wanted)
        if "sentiment" in found and "sentiment" not in wanted:
            spec = replace(spec, reading=replace(Reading.of(spec), sentiment=False).to_json())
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


def fingerprint(spec: Spec, *splits: Split) -> str:
    digest = hashlib.sha256(json.dumps(spec.to_config()).encode())
    for split in splits:
        digest.update(split.labels.tobytes())
        for stream in split.streams.values():
            digest.update(stream.lengths.astype("int64").tobytes())
            for steps, real in stream.samples():
                digest.update(np.ascontiguousarray(steps).data)
                if real is not None:
                    digest.update(real.tobytes())
    return digest.hexdigest()
