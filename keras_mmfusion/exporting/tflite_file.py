"""A TFLite file of builtin operations."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from keras_mmfusion.exporting.integers import to_integers
from keras_mmfusion.exporting.interface import METADATA_KEY, Call, Interface
from keras_mmfusion.exporting.layout import lay_out
from keras_mmfusion.exporting.micro_operations import for_micro, real_first_by_counting
from keras_mmfusion.exporting.probes import Probe
from keras_mmfusion.exporting.quantizing import quantize_weights
from keras_mmfusion.exporting.running import runner_of, windows_of
from keras_mmfusion.exporting.saved_model import SIGNATURE, write_graph
from keras_mmfusion.exporting.tflite_editor import Editor
from keras_mmfusion.exporting.tracing import trace
from keras_mmfusion.exporting.waveform import fourier_factors
from keras_mmfusion.ops.loops import State, Step, python_loop
from keras_mmfusion.ops.masks import Tensor, ordering_with
from keras_mmfusion.zoo.fusion_model import FusionModel

_CHUNK = 128
_MOST_UNROLLED = 256
# The mean difference from Keras above which some of a "full_int8" file goes back to float32.
_AIM = 0.02


def write(model: FusionModel, interface: Interface, path: Path) -> None:
    static = bool(interface.form.steps)
    with ordering_with(real_first_by_counting if static else None):
        graph = trace(model, interface, _fixed_loop if static else _loop)
    # The converter needs names that are identifiers. The file does not, so it gets the real ones afterwards.
    aliases = {f"input_{index}": name for index, name in enumerate(graph.inputs)}
    with tempfile.TemporaryDirectory() as folder:
        write_graph(replace(graph, inputs=dict(zip(aliases, graph.inputs.values(), strict=True))), Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        editor = Editor(converter.convert())
    entries = {entry.name.decode(): entry for entry in editor.model.signatureDefs[0].inputs}
    for alias, name in aliases.items():
        entries[alias].name = editor.graph.tensors[entries[alias].tensorIndex].name = name.encode()
    editor.graph.inputs = [entries[alias].tensorIndex for alias in aliases]  # TFLite Micro knows them only by place
    if static:
        for_micro(editor)
        lay_out(editor)
    editor.set_metadata(METADATA_KEY, interface.to_json())
    path.write_bytes(editor.to_bytes())


def quantize(interface: Interface, path: Path, samples: Probe | None) -> None:
    """Rewrites a float32 file: to compute in integers if there are `samples` to calibrate on."""
    if samples is None:
        # A rounded Fourier transform would spill loud frequencies into quiet ones.
        factors = fourier_factors() if interface.form.waveforms else [np.zeros(0)]
        exact = np.concatenate([factor.ravel() for factor in factors])
        path.write_bytes(quantize_weights(path.read_bytes(), str(interface.form.quantize), exact))
        return

    def error_of(content: bytes) -> float:
        return samples.difference(runner_of(_call(content), interface)(samples.inputs))

    path.write_bytes(to_integers(path.read_bytes(), windows_of(interface, samples.inputs), error_of, _AIM))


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
    return _call(path.read_bytes())


def _call(content: bytes) -> Call:
    run = Interpreter(model_content=content).get_signature_runner(SIGNATURE)
    return lambda inputs: run(**inputs)
