"""A model as a TensorFlow graph whose weights are constants. Every format starts from one."""

from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from keras_mmfusion.exporting.form import log_mel_of
from keras_mmfusion.exporting.interface import Interface
from keras_mmfusion.exporting.keras_rnns import rnns_scanning
from keras_mmfusion.exporting.streaming import stepper_for
from keras_mmfusion.exporting.waveform import log_mel_inputs
from keras_mmfusion.ops.loops import Loop, looping_with
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.zoo.fusion_model import FusionModel


@dataclass(frozen=True)
class Graph:
    """`inputs` and `outputs` map the interface's names, which may be any text, to the graph's tensors."""

    definition: Any
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


def trace(model: FusionModel, interface: Interface, loop: Loop | None = None) -> Graph:
    stepper = stepper_for(model, interface.form.streaming) if interface.state_size else None
    weights = [(variable, variable.numpy()) for variable in model.weights]

    def function(*tensors: Tensor) -> list[Tensor]:
        inputs = model.with_flat_frames(dict(zip(interface.inputs, tensors, strict=True)))
        for name in interface.form.waveforms:
            inputs |= log_mel_inputs(log_mel_of(model, name), name, inputs)
        # The converters' own freezing misses the variables that are read inside a loop.
        constants = keras.StatelessScope([(variable, tf.constant(value)) for variable, value in weights])
        with constants, looping_with(loop), rnns_scanning(model):
            results = stepper(inputs, inputs[interface.state]) if stepper else [model.call(inputs, training=False)]
        return list(results)

    signature = [
        tf.TensorSpec([size if isinstance(size, int) else None for size in shape], dtype, f"input_{index}")
        for index, (shape, dtype) in enumerate(interface.inputs.values())
    ]
    traced = tf.function(function, autograph=False).get_concrete_function(*signature)
    return Graph(
        traced.graph.as_graph_def(),
        dict(zip(interface.inputs, traced.inputs, strict=True)),
        dict(zip(interface.outputs, traced.outputs, strict=True)),
    )
