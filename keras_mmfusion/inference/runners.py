"""The shortest path from a NumPy batch to a model's output, on each backend."""

import math
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_mmfusion import jax_cpu
from keras_mmfusion.zoo.encoders.stream_encoders import StreamEncoders
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.own_model import OwnModel
from keras_mmfusion.zoo.registry import is_built_in

Runner = Callable[[dict[str, np.ndarray]], np.ndarray]
# On torch, Python is most of a small batch's time. Recording a graph takes about a second, so it is done only for
# a shape that has come RECORD_AFTER times and holds at most _SMALL steps of each stream.
RECORD_AFTER = 25
_SMALL = 2048
_MAX_GRAPHS = 32


def runner(model: FusionModel) -> Runner:
    """A function that always reads the model's current weights. It is made once for each model.

    Unlike Keras's `predict_on_batch`, it hands over no state, and it sees static shapes, by which attention
    picks its groups and bounds its memory.
    """
    if not hasattr(model, "_runner"):
        model._runner = {"jax": _jax, "tensorflow": _tensorflow, "torch": _torch}[keras.backend.backend()](model)
        if model.front:
            model._runner = _checking(model.front, model._runner)
    return model._runner


def set_runner(model: FusionModel, run: Runner) -> None:
    """Makes `mmf.predict` and `mmf.evaluate` get this model's outputs from `run`."""
    model._runner = run


def _checking(front: StreamEncoders, run: Runner) -> Runner:
    def checked(batch: dict[str, np.ndarray]) -> np.ndarray:
        front.check_values(batch)
        return run(batch)

    return checked


def _has_only_our_code(model: FusionModel) -> bool:
    return is_built_in(type(model)) and not model.front and not isinstance(model, OwnModel)


def _jax(model: FusionModel) -> Runner:
    variables = model.weights

    @jax_cpu.jit
    def run(values: list[Any], batch: dict[str, Any]) -> Any:
        with keras.StatelessScope(state_mapping=list(zip(variables, values, strict=True))):
            return model.call(batch, training=False)

    return lambda batch: np.array(run([variable.value for variable in variables], batch), "float32")


def _tensorflow(model: FusionModel) -> Runner:
    import tensorflow as tf

    # A user's code may need what XLA lacks, such as a lookup table, so it runs as Keras's `predict` would run it.
    ours = _has_only_our_code(model)
    options = {"jit_compile": ours or model.jit_compile, "autograph": not ours}
    run = tf.function(lambda batch: model.call(batch, training=False), **options)
    return lambda batch: np.array(run(batch), "float32")


def _torch(model: FusionModel) -> Runner:
    import torch

    calls: Counter[tuple[Any, ...]] = Counter()
    graphs: dict[tuple[Any, ...], Callable[..., Any]] = {}
    # A user's code may branch on its input, which a record would freeze.
    most = _MAX_GRAPHS if _has_only_our_code(model) else 0

    def run(batch: dict[str, np.ndarray]) -> np.ndarray:
        def eager(*tensors: Any) -> Any:
            return model.call(dict(zip(batch, tensors, strict=True)), training=False).float()

        tensors = [keras.ops.convert_to_tensor(value) for value in batch.values()]
        key = tuple((name, value.shape) for name, value in batch.items())
        if key not in graphs and len(graphs) < most and all(math.prod(s[:2]) <= _SMALL for _, s in key):
            calls[key] += 1
            if calls[key] == RECORD_AFTER:
                graphs[key] = _record(eager, tensors)
        with torch.inference_mode():
            return graphs.get(key, eager)(*tensors).cpu().numpy()

    return run


def _record(function: Callable[..., Any], tensors: list[Any]) -> Callable[..., Any]:
    """The function's operations at these shapes, to replay without Keras. The weights stay shared."""
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about constants in the trace, which are meant
        graph = make_fx(function)(*tensors)
        if not hasattr(torch.jit, "trace"):  # torch 2.16 has no TorchScript, which replays twice as fast
            return graph.forward
        graph = torch.jit.trace(graph, tensors, check_trace=False)

    def replay(*tensors: Any) -> Any:
        # TorchScript's optimiser would take seconds, and has nothing to gain here.
        with torch.jit.optimized_execution(False):
            return graph(*tensors)

    return replay
