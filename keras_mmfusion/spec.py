"""Streams, task and class names: what the data and the models share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from keras_mmfusion import checks

TASKS = ("regression", "classification", "multilabel")


def mask_key(stream: str) -> str:
    return f"{stream}_mask"


@dataclass(frozen=True)
class Spec:
    """Describes a problem.

    Attributes:
        streams: Each stream's name and width, in the model's order.
        task: "regression", "classification" or "multilabel".
        num_outputs: The number of targets, classes or labels.
        class_names: A name for each output, if known.
        aligned: Whether step i of every stream is the same moment.
        lengths: Each stream's usual length, if known. It guides speed, and never changes a result.
    """

    streams: dict[str, int]
    task: str = "regression"
    num_outputs: int = 1
    class_names: tuple[str, ...] | None = None
    aligned: bool = False
    lengths: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if not self.streams:
            raise ValueError("There are no streams: give a dict from each stream's name to its data or width.")
        for name, width in self.streams.items():
            if not isinstance(name, str) or not name or name.endswith("_mask"):
                raise ValueError(f"A stream's name must be text that does not end in '_mask', but is {name!r}.")
            checks.positive(f"the width of {name}", width)
        checks.one_of("task", self.task, TASKS)
        checks.positive("num_outputs", self.num_outputs)
        checks.flag("aligned", self.aligned)
        if self.task == "classification" and self.num_outputs < 2:
            raise ValueError("Classification needs at least two classes: `num_outputs` is 1.")
        if self.class_names is not None and len(self.class_names) != self.num_outputs:
            raise ValueError(f"There are {len(self.class_names)} class names for {self.num_outputs} outputs.")

    def to_config(self) -> dict[str, Any]:
        # Pairs, because the order of the streams fixes the weights and must survive any JSON tool.
        return {**asdict(self), "streams": [[name, int(width)] for name, width in self.streams.items()]}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Spec":
        tuples = {key: config[key] and tuple(config[key]) for key in ("class_names", "lengths")}
        return cls(**{**config, **tuples, "streams": dict(config["streams"])})

    def per_stream(self, option: str, value: Any, default: int = 1) -> tuple[int, ...]:
        """Expands an option that is one number, a dict by stream name, or a number for each stream."""
        if isinstance(value, Mapping):
            for name in value:
                checks.one_of(f"a key of {option}", name, self.streams)
            value = [value.get(name, default) for name in self.streams]
        elif isinstance(value, str) or not isinstance(value, Sequence):
            value = [value] * len(self.streams)
        if len(value) != len(self.streams):
            raise ValueError(f"`{option}` has {len(value)} entries for the streams {list(self.streams)}.")
        return tuple(checks.positive(option, item) for item in value)

    def check_keys(self, keys: Collection[str]) -> None:
        expected = list(self.streams)
        unknown = [key for key in keys if key not in expected and key not in map(mask_key, expected)]
        missing = [name for name in expected if name not in keys]
        if unknown or missing:
            faults = [f"{kind} {names}" for kind, names in (("unknown", unknown), ("missing", missing)) if names]
            raise ValueError(
                f"Wrong streams ({'; '.join(faults)}): expected {expected}, each with an optional "
                f"'<name>_mask', but got {list(keys)}."
            )

    def check_inputs(self, inputs: Any) -> None:
        """Checks the keys and the known dimensions of a batch of arrays or tensors."""
        if not isinstance(inputs, Mapping):
            raise ValueError(
                f"Inputs must be a dict with the streams {list(self.streams)}, but are a {type(inputs).__name__}."
            )
        self.check_keys(inputs)
        shapes = {key: _shape(key, value) for key, value in inputs.items()}
        for name, width in self.streams.items():
            shape, mask = shapes[name], shapes.get(mask_key(name))
            if len(shape) != 3 or shape[2] not in (width, None):
                raise ValueError(f"Stream {name!r} must have shape [batch, steps, {width}], but has {shape}.")
            if shape[1] == 0:
                raise ValueError(f"Stream {name!r} has no steps. Give a missing stream one step and a zero mask.")
            if mask is not None:
                checks.check_mask(repr(mask_key(name)), mask, shape)
        rows, steps = ({name: shapes[name][axis] for name in self.streams} for axis in (0, 1))
        if checks.differ(rows.values()):
            raise ValueError(f"The streams have different numbers of samples: {rows}.")
        if self.aligned and checks.differ(steps.values()):
            raise ValueError(f"Aligned streams must have the same number of steps, but have {steps}.")

    def check_labels(self, labels: np.ndarray) -> None:
        """Checks class indices [N], or targets [N, num_outputs]."""
        columns = 1 if self.task == "classification" else self.num_outputs
        if labels.dtype.kind not in "biuf":
            raise ValueError(f"Labels for {self.task} must be numbers here, but have dtype {labels.dtype}.")
        if labels.shape[1:] != (columns,) and not (columns == 1 and labels.ndim == 1):
            expected = "[N]" if columns == 1 else f"[N, {columns}]"
            raise ValueError(f"Labels for this {self.task} must have shape {expected}, but have {labels.shape}.")
        if self.task == "regression":
            bad, allowed = ~np.isfinite(labels), "finite"
        elif self.task == "multilabel":
            bad, allowed = ~((labels >= 0) & (labels <= 1)), "from 0 to 1"
        else:
            bad = ~np.isin(labels, np.arange(self.num_outputs))
            allowed = f"whole numbers from 0 to {self.num_outputs - 1}"
        if bad.any():
            raise ValueError(
                f"The label {labels[bad][0]} of sample {np.nonzero(bad)[0][0]} is out of range: "
                f"labels for this {self.task} must be {allowed}."
            )


def _shape(key: str, value: Any) -> tuple[int | None, ...]:
    if not hasattr(value, "shape"):
        raise ValueError(
            f"{key!r} must be an array or a tensor, but is a {type(value).__name__}. "
            "`mmf.predict` and `mmf.data.from_arrays` take ragged lists and None."
        )
    return tuple(value.shape)
