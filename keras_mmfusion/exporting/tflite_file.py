"""A TFLite file of builtin operations."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from keras_mmfusion.exporting.interface import METADATA_KEY, Call, Interface
from keras_mmfusion.exporting.quantizing import add_buffer, quantize_weights
from keras_mmfusion.exporting.saved_model import SIGNATURE, write_graph
from keras_mmfusion.exporting.tracing import trace
from keras_mmfusion.ops.loops import State, Step
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.zoo.fusion_model import FusionModel


def write(model: FusionModel, interface: Interface, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_graph(trace(model, interface, _loop), Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        _save(flatbuffer_utils.read_model_from_bytearray(converter.convert()), interface, path)


def quantize(interface: Interface, path: Path, dtype: str) -> None:
    """Rewrites a float32 file."""
    converted = flatbuffer_utils.read_model_from_bytearray(path.read_bytes())
    quantize_weights(converted, dtype)
    _save(converted, interface, path)


def _save(converted: schema.ModelT, interface: Interface, path: Path) -> None:
    entry = schema.MetadataT()
    entry.name = METADATA_KEY.encode()
    entry.buffer = add_buffer(converted, np.frombuffer(interface.to_json().encode(), "uint8"))
    converted.metadata = [*(other for other in converted.metadata or [] if other.name != entry.name), entry]
    path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(converted))


def _loop(step: Step, state: State, inputs: Sequence[Tensor], history: bool) -> tuple[State, Tensor]:
    """A loop without TensorArrays, which TFLite takes only if the batch size is fixed."""
    steps = tf.shape(inputs[0])[0]
    past = [tf.expand_dims(state[0], 0)] if history else []

    def body(index: Tensor, old: State, past: list[Tensor]) -> tuple[Tensor, State, list[Tensor]]:
        new = step(old, [tf.gather(x, index) for x in inputs])
        for after, before in zip(new, old, strict=True):
            after.set_shape(before.shape)
        return index + 1, new, [tf.concat([x, tf.expand_dims(new[0], 0)], 0) for x in past]

    shapes = tf.TensorShape([]), [x.shape for x in state], [tf.TensorShape([None, *x.shape[1:]]) for x in past]
    _, state, past = tf.while_loop(lambda index, *_: index < steps, body, (0, state, past), shapes)
    return state, past[0][1:] if history else None


def load(path: Path) -> Call:
    run = Interpreter(model_content=path.read_bytes()).get_signature_runner(SIGNATURE)
    return lambda inputs: run(**inputs)
