"""A TFLite file of builtin operations."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from keras_mmfusion.exporting.interface import METADATA_KEY, Call, Interface
from keras_mmfusion.exporting.quantizing import add_buffer, quantize_weights
from keras_mmfusion.exporting.saved_model import SIGNATURE, write_graph
from keras_mmfusion.exporting.tracing import trace
from keras_mmfusion.ops.loops import State, Step, python_loop
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.zoo.fusion_model import FusionModel

_CHUNK = 128
_MOST_UNROLLED = 256


def write(model: FusionModel, interface: Interface, path: Path) -> None:
    graph = trace(model, interface, _fixed_loop if interface.form.steps else _loop)
    # The converter needs names that are identifiers. The file does not, so it gets the real ones afterwards.
    aliases = {f"input_{index}": name for index, name in enumerate(graph.inputs)}
    with tempfile.TemporaryDirectory() as folder:
        write_graph(replace(graph, inputs=dict(zip(aliases, graph.inputs.values(), strict=True))), Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        converted = flatbuffer_utils.read_model_from_bytearray(converter.convert())
    tensors = converted.subgraphs[0].tensors
    for entry in converted.signatureDefs[0].inputs:
        entry.name = tensors[entry.tensorIndex].name = aliases[entry.name.decode()].encode()
    _save(converted, interface, path)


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
    builder = _AligningBuilder()
    builder.Finish(converted.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())


class _AligningBuilder(flatbuffers.Builder):
    """The schema asks for buffers at multiples of 16 bytes, which the Python builder ignores."""

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        self.Prep(16, x.nbytes)
        return super().CreateNumpyVector(x)


def _fixed_loop(step: Step, state: State, inputs: Sequence[Tensor], history: bool) -> tuple[State, Tensor]:
    """Unrolled, unless it is long: then every shape is known, which TFLite Micro and calibration need."""
    return (python_loop if inputs[0].shape[0] <= _MOST_UNROLLED else _loop)(step, state, inputs, history)


def _loop(step: Step, state: State, inputs: Sequence[Tensor], history: bool) -> tuple[State, Tensor]:
    """A loop without TensorArrays, which TFLite takes only if the batch size is fixed."""
    steps = tf.shape(inputs[0])[0]

    def one_step(index: Tensor, old: State) -> tuple[State, Tensor]:
        new = step(old, [tf.gather(x, index) for x in inputs])
        return new, tf.expand_dims(new[0], 0) if history else None

    def chunk(index: Tensor, old: State) -> tuple[State, Tensor]:
        return _while(one_step, old, index, tf.minimum(index + _CHUNK, steps), 1, history)

    # Appending copies all that came before, so a history is gathered in chunks.
    return _while(chunk, state, 0, steps, _CHUNK, True) if history else _while(one_step, state, 0, steps, 1, False)


def _while(
    advance: Callable[[Tensor, State], tuple[State, Tensor]],
    state: State,
    start: Tensor,
    stop: Tensor,
    stride: int,
    history: bool,
) -> tuple[State, Tensor]:
    def body(index: Tensor, old: State, past: list[Tensor]) -> tuple[Tensor, State, list[Tensor]]:
        new, recent = advance(index, old)
        for after, before in zip(new, old, strict=True):
            after.set_shape(before.shape)
        return index + stride, new, [tf.concat([x, recent], 0) for x in past]

    past = [tf.expand_dims(state[0], 0)] if history else []
    shapes = tf.TensorShape([]), [x.shape for x in state], [tf.TensorShape([None, *x.shape[1:]]) for x in past]
    _, state, past = tf.while_loop(lambda index, *_: index < stop, body, (start, state, past), shapes)
    return state, past[0][1:] if history else None


def load(path: Path) -> Call:
    run = Interpreter(model_content=path.read_bytes()).get_signature_runner(SIGNATURE)
    return lambda inputs: run(**inputs)
