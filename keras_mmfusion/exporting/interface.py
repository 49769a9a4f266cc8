"""What an artifact takes and gives, in any format."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_mmfusion.spec import mask_key
from keras_mmfusion.version import __version__
from keras_mmfusion.zoo.blend import Blend
from keras_mmfusion.zoo.fusion_model import FusionModel

Arrays = dict[str, np.ndarray]
# An artifact in its runtime: from named inputs to named outputs.
Call = Callable[[Arrays], Arrays]
# The name under which an artifact carries its description.
METADATA_KEY = "keras_mmfusion"


class Input(NamedTuple):
    """A dynamic dimension is a name. Dimensions of one name are equal."""

    shape: tuple[int | str, ...]
    dtype: str


@dataclass(frozen=True)
class Interface:
    """`state` and `next_state` name a streaming artifact's extra input and output."""

    inputs: dict[str, Input]
    output: str
    state: str
    next_state: str
    state_size: int | None
    per_step: bool
    about: dict[str, Any]

    @property
    def outputs(self) -> list[str]:
        return [self.output, self.next_state] if self.state_size else [self.output]

    @property
    def description(self) -> dict[str, Any]:
        inputs = {name: {"shape": list(shape), "dtype": dtype} for name, (shape, dtype) in self.inputs.items()}
        state = {"input": self.state, "output": self.next_state, "size": self.state_size} if self.state_size else None
        return {**self.about, "inputs": inputs, "output": self.output, "state": state}

    def to_json(self) -> str:
        return json.dumps(self.description, indent=2) + "\n"


def interface_of(model: FusionModel, state_size: int | None = None, quantize: str | None = None) -> Interface:
    """The interface for whole sequences or, given a `state_size`, for one step."""
    spec = model.spec
    inputs = {}
    for name, width in spec.streams.items():
        axes = ("batch",) if state_size else ("batch", "steps" if spec.aligned else f"{name}_steps")
        inputs[name] = Input((*axes, int(width)), "float32")
        inputs[mask_key(name)] = Input(axes, "int32")
    output, state, next_state = (_unused(name, inputs) for name in ("output", "state", "next_state"))
    if state_size:
        inputs[state] = Input(("batch", state_size), "float32")
    about: dict[str, Any] = {
        "model": type(model).__name__,
        "version": __version__,
        "streams": {name: int(width) for name, width in spec.streams.items()},
        "feature_names": {name: list(columns) for name, columns in spec.feature_names.items()},
        "task": spec.task if model.include_top else None,
        "class_names": list(spec.class_names) if model.include_top and spec.class_names else None,
        "aligned": spec.aligned,
        "padding_is_data": model.padding_is_data,
        "quantize": quantize,
    }
    if isinstance(model, Blend):
        about["made_of"] = model.made_of
    return Interface(inputs, output, state, next_state, state_size, spec.per_step, about)


def _unused(name: str, taken: Collection[str]) -> str:
    """Streams keep their names, so ours give way."""
    return _unused(f"{name}_", taken) if name in taken else name
