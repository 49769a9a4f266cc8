"""Stores a TFLite model's kernels as float16 or int8. The interpreter widens them, and computes in float32.

The converter's own quantisation does not fit these models. Its float16 rounds every constant, the scaling and the
attention mask's -1e30 included, and its int8 skips a kernel on the left of a matmul, as all the transformers' are.
"""

import copy

import numpy as np
from ai_edge_litert import schema_py_generated as schema

# A smaller kernel would save less than its extra operation takes.
_MIN_SIZE = 256
# The version of DEQUANTIZE that reads each type.
_VERSIONS = {"float16": 3, "int8": 5}


def add_buffer(model: schema.ModelT, data: np.ndarray) -> int:
    buffer = schema.BufferT()
    buffer.data = np.frombuffer(data.tobytes(), "uint8")
    model.buffers.append(buffer)
    return len(model.buffers) - 1


def quantize_weights(model: schema.ModelT, dtype: str) -> None:
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.DEQUANTIZE
    code.version = _VERSIONS[dtype]
    model.operatorCodes.append(code)
    replaced = set()
    for graph in model.subgraphs:
        for index, tensor in enumerate(list(graph.tensors)):
            kernel = _kernel(model, tensor)
            if kernel is None or (narrow := _narrowed(model, tensor, kernel, dtype)) is None:
                continue
            replaced.add(tensor.buffer)
            tensor.buffer = 0
            widen = schema.OperatorT()
            widen.opcodeIndex, widen.inputs, widen.outputs = len(model.operatorCodes) - 1, [len(graph.tensors)], [index]
            graph.tensors.append(narrow)
            graph.operators.insert(0, widen)
    for index in replaced - {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors}:
        model.buffers[index].data = None


def _kernel(model: schema.ModelT, tensor: schema.TensorT) -> np.ndarray | None:
    """The values of a constant matrix, or of a stack of them. Biases and statistics are vectors."""
    data, shape = model.buffers[tensor.buffer].data, () if tensor.shape is None else tuple(tensor.shape)
    if tensor.type != schema.TensorType.FLOAT32 or data is None or len(data) < 4 * _MIN_SIZE:
        return None
    return np.frombuffer(data, "float32").reshape(shape) if len(shape) > 1 and min(shape[-2:]) > 1 else None


def _narrowed(model: schema.ModelT, tensor: schema.TensorT, kernel: np.ndarray, dtype: str) -> schema.TensorT | None:
    narrow = copy.copy(tensor)
    narrow.name = tensor.name + b"/" + dtype.encode()
    axis = kernel.ndim - 2
    largest = np.abs(kernel).max(axis=tuple(other for other in range(kernel.ndim) if other != axis), keepdims=True)
    if dtype == "float16":
        # The converter folds the targets' units into the last kernel, and they may be beyond float16's range.
        limits = np.finfo("float16")
        if ((largest > limits.max) | ((largest > 0) & (largest < limits.smallest_normal))).any():
            return None
        narrow.type, narrow.buffer = schema.TensorType.FLOAT16, add_buffer(model, kernel.astype("float16"))
        return narrow
    scale = np.maximum(largest / 127, np.finfo("float32").smallest_normal)
    narrow.type, narrow.buffer = schema.TensorType.INT8, add_buffer(model, np.round(kernel / scale).astype("int8"))
    narrow.quantization = schema.QuantizationParametersT()
    narrow.quantization.scale, narrow.quantization.zeroPoint = scale.ravel(), np.zeros(scale.size, "int64")
    narrow.quantization.quantizedDimension = axis
    return narrow
