"""A dataset: three splits that share a spec."""

import os
from dataclasses import dataclass
from pathlib import Path

from keras_mmfusion import checks
from keras_mmfusion.data import storage
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.data.split import Split, fingerprint
from keras_mmfusion.data.splitting import SPLITS
from keras_mmfusion.spec import Spec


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
        streams = ", ".join(f"{name} {'x'.join(map(str, step))}" for name, step in self.spec.step_shapes.items())
        return f"Dataset({sizes} samples; streams {streams}; {self.spec.task}, {self.spec.num_outputs} outputs)"

    @property
    def reading(self) -> Reading:
        """What each file and column was taken for, and how the samples were cut and split. Print it."""
        return Reading.of(self.spec)

    def like(self, spec: Spec) -> "Dataset":
        """The dataset with its named columns, classes and targets in a model's order."""
        splits = [self[name].like(spec) for name in SPLITS]
        return Dataset(splits[0].spec, *splits)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a folder that `load` opens memory-mapped. `overwrite` replaces only another saved dataset."""
        with storage.writing(Path(folder), overwrite) as scratch:
            storage.write(self.spec, [self[name] for name in SPLITS], scratch)

    def fingerprint(self) -> str:
        """A SHA-256 of all that training depends on: the spec, and the training and validation splits."""
        return fingerprint(self.spec, self.train, self.valid)
