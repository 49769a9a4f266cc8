"""What an artifact takes and gives, in any format."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_mmfusion.data.reading import Reading
from keras_mmfusion.exporting.form import Form, usual_steps
from keras_mmfusion.features.media import SAMPLE_RATE
from keras_mmfusion.spec import mask_key
from keras_mmfusion.version import __version__
from keras_mmfusion.zoo.blend import Blend
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.network_traits import inputs_for
from keras_mmfusion.zoo.own_model import OwnModel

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
    """`state` and `next_state` name a streaming artifact's extra input and output, which hold `state_window` steps."""

    inputs: dict[str, Input]
    output: str
    state: str
    next_state: str
    state_size: int | None
    per_step: bool
    form: Form
    about: dict[str, Any]
    state_window: int | None = None

    @property
    def outputs(self) -> list[str]:
        return [self.output, self.next_state] if self.state_size else [self.output]

    @property
    def description(self) -> dict[str, Any]:
        inputs = {name: {"shape": list(shape), "dtype": dtype} for name, (shape, dtype) in self.inputs.items()}
        state = {"input": self.state, "output": self.next_state, "size": self.state_size, "window": self.state_window}
        return {**self.about, "inputs": inputs, "output": self.output, "state": state if self.state_size else None}

    def to_json(self) -> str:
        return json.dumps(self.description, indent=2) + "\n"


def interface_of(
    model: FusionModel, state_size: int | None = None, form: Form | None = None, lengths: bool = False
) -> Interface:
    """The interface for whole sequences or, given a `state_size`, for one step.

    With `lengths`, the description names an input for each stream's lengths, which can stand in for its mask.
    """
    spec, form = model.spec, form or Form(streaming=bool(state_size))
    inputs = {}
    for name, width in _widths(model, form).items():
        axes: tuple[int | str, ...] = ("batch", "steps" if spec.aligned else f"{name}_steps")
        axes = ("batch",) if state_size else (1, form.steps[name]) if form.steps else axes
        inputs[name] = Input((*axes, *spec.frames.get(name, [width])), "int32" if takes_ids(model, name) else "float32")
        if form.masks:
            inputs[mask_key(name)] = Input(axes, "int32")
    output, state, next_state = (_unused(name, inputs) for name in ("output", "state", "next_state"))
    if state_size:
        inputs[state] = Input(("batch", state_size), "float32")
    about: dict[str, Any] = {
        "model": type(model).__name__,
        "version": __version__,
        "streams": _widths(model, form),
        **_signals(model, form),
        "task": spec.task if model.include_top else None,
        "class_names": list(spec.class_names) if model.include_top and spec.class_names else None,
        "aligned": spec.aligned,
        "padding_is_data": model.padding_is_data,
        "quantize": form.quantize,
    }
    if spec.frames:
        about["frames"] = {name: list(frame) for name, frame in spec.frames.items()}
    if lengths:
        about["length_inputs"] = {name: _unused(f"{name}_length", inputs) for name in spec.streams}
    if isinstance(model, Blend):
        about["made_of"] = model.made_of
    return Interface(inputs, output, state, next_state, state_size, spec.per_step, form, about)


def takes_ids(model: FusionModel, stream: str) -> bool:
    if isinstance(model, OwnModel):
        declared = (inputs_for(model.network, model.spec) or {}).get(stream)
        return declared is not None and "int" in declared.dtype
    return bool(model.front and stream in model.front.parts and model.front.parts[stream].signature.takes_ids)


def _widths(model: FusionModel, form: Form) -> dict[str, int]:
    return {name: 1 if name in form.waveforms else int(width) for name, width in model.spec.streams.items()}


def _signals(model: FusionModel, form: Form) -> dict[str, Any]:
    """What a program must know to cut live signals as the training data was cut."""
    spec, reading = model.spec, Reading.of(model.spec)
    columns = {name: list(names) for name, names in spec.feature_names.items() if name not in form.waveforms}
    extracted = {name: config["rate"] for name, config in spec.extractors.items() if "rate" in config}
    rates = extracted | reading.rates | dict.fromkeys(form.waveforms, SAMPLE_RATE)
    window = reading.options.get("window")
    return {
        "window": window,
        "hop": reading.options.get("hop") or window,
        "align_to": reading.options.get("align_to"),
        "steps": form.steps or {name: steps for name, steps in usual_steps(model, form).items() if steps},
        "rates": {name: rates[name] for name in spec.streams if name in rates},
        "columns": columns,
        "feature_names": columns,  # the name that earlier artifacts have
        "units": {name: units for name, units in reading.units.items() if name in spec.streams},
        "extractors": {name: config for name, config in spec.extractors.items() if name not in form.waveforms},
    }


def _unused(name: str, taken: Collection[str]) -> str:
    """Streams keep their names, so ours give way."""
    return _unused(f"{name}_", taken) if name in taken else name
