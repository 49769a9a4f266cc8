"""Stores a TFLite model's kernels as float16 or int8. The interpreter widens them, and computes in float32.

The converter's own quantisation does not fit these models. Its float16 rounds every constant, the scaling and the
attention mask's -1e30 included, and its int8 skips a kernel on the left of a matmul, as all the transformers' are.
"""

import numpy as np

from keras_mmfusion.exporting.tflite_editor import Editor, quantization

# A smaller kernel would save less than its extra operation takes.
_MIN_SIZE = 256
# The version of DEQUANTIZE that reads each type.
_VERSIONS = {"float16": 3, "int8": 5}


def quantize_weights(content: bytes, dtype: str, exact: np.ndarray) -> bytes:
    """A constant that consists of `exact` values is left as it is."""
    editor = Editor(content)
    for editor.graph in editor.model.subgraphs:  # noqa: B020
        for tensor in range(len(editor.graph.tensors)):
            kernel = editor.values(tensor)
            if not is_kernel(kernel) or np.isin(kernel, exact).all():
                continue
            if (narrow := _narrowed(editor, kernel, dtype)) is not None:
                editor.graph.tensors[tensor].buffer = 0
                widen = editor.operator("DEQUANTIZE", [narrow], tensor, version=_VERSIONS[dtype])
                editor.graph.operators.insert(0, widen)
    return editor.to_bytes()


def is_kernel(values: np.ndarray | None, narrowest: int = 2) -> bool:
    """A matrix, or a stack of them. Biases and statistics are vectors."""
    if values is None or values.dtype != "float32" or values.size < _MIN_SIZE or values.ndim < 2:
        return False
    return min(values.shape[-2:]) >= narrowest


def _narrowed(editor: Editor, kernel: np.ndarray, dtype: str) -> int | None:
    axis = kernel.ndim - 2
    largest = np.abs(kernel).max(axis=tuple(other for other in range(kernel.ndim) if other != axis), keepdims=True)
    if dtype == "float16":
        # The converter folds the targets' units into the last kernel, and they may be beyond float16's range.
        limits = np.finfo("float16")
        if ((largest > limits.max) | ((largest > 0) & (largest < limits.smallest_normal))).any():
            return None
        return editor.add_constant(kernel.astype("float16"))
    scale = np.maximum(largest / 127, np.finfo("float32").smallest_normal)
    return editor.add_constant(np.round(kernel / scale).astype("int8"), quantization(scale, axis=axis))
