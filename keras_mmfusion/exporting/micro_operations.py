"""Rewrites a TFLite file of fixed shapes with only the operations, and the types, that TFLite Micro has."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from keras import ops

from keras_mmfusion.exporting.tflite_editor import Editor, Operator
from keras_mmfusion.ops.masks import Tensor

# Micro has these for floats only. Masks and step numbers, on which they also work here, are exact as floats.
_FIRST, _ALL, _BRANCHES = slice(1), slice(None), slice(1, None)
_FLOAT_INPUTS = {
    **dict.fromkeys(["CUMSUM", "GATHER", "NEG", "REDUCE_ANY", "REDUCE_MAX", "SUM", "TRANSPOSE", "UNPACK"], _FIRST),
    **dict.fromkeys(["PACK", "SUB"], _ALL),
    **dict.fromkeys(["SELECT", "SELECT_V2", "SPLIT"], _BRANCHES),
}
_STEEP = 1e30


def for_micro(editor: Editor) -> None:
    editor.rewrite(_AsFloats(editor).rewritten)
    editor.rewrite(lambda operator: _RULES.get(editor.kind(operator), _unchanged)(editor, operator))


class _AsFloats:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.twins: dict[int, int] = {}

    def rewritten(self, operator: Operator) -> list[Operator]:
        editor, kind = self.editor, self.editor.kind(operator)
        dtype = editor.dtype(operator.outputs[0])
        if kind == "CAST" and dtype == "bool":
            return [self._restored(operator.inputs[0], operator.outputs[0])]
        if kind not in _FLOAT_INPUTS or dtype not in ("int32", "bool"):
            return [operator]
        before: list[Operator] = []
        operator.inputs[_FLOAT_INPUTS[kind]] = [self._twin(x, before) for x in operator.inputs[_FLOAT_INPUTS[kind]]]
        outputs = operator.outputs
        operator.outputs = [editor.add_tensor(editor.shape(x), "float32") for x in outputs]
        self.twins |= dict(zip(outputs, operator.outputs, strict=True))
        if kind == "REDUCE_ANY":
            operator.opcodeIndex = editor.code("REDUCE_MAX")
        return [*before, operator, *map(self._restored, operator.outputs, outputs)]

    def _twin(self, tensor: int, casts: list[Operator]) -> int:
        if (values := self.editor.values(tensor)) is not None:
            return self.editor.add_constant(values.astype("float32"))
        if tensor not in self.twins:
            self.twins[tensor] = self.editor.add_tensor(self.editor.shape(tensor), "float32")
            casts.append(self.editor.operator("CAST", [tensor], self.twins[tensor]))
        return self.twins[tensor]

    def _restored(self, source: int, target: int) -> Operator:
        editor = self.editor
        if editor.dtype(target) != "bool":
            return editor.operator("CAST", [source], target)
        return editor.operator("NOT_EQUAL", [source, editor.add_constant(np.zeros((), editor.dtype(source)))], target)


def _unchanged(editor: Editor, operator: Operator) -> list[Operator]:
    return [operator]


def _sign(editor: Editor, operator: Operator) -> list[Operator]:
    """A steep line, clipped to [-1, 1]."""
    clipped = schema.MulOptionsT(fusedActivationFunction=schema.ActivationFunctionType.RELU_N1_TO_1)
    steep = editor.add_constant(np.array(_STEEP, editor.dtype(operator.inputs[0])))
    return [editor.operator("MUL", [operator.inputs[0], steep], operator.outputs[0], clipped)]


def _select(editor: Editor, operator: Operator) -> list[Operator]:
    if editor.shape(operator.inputs[0]) != editor.shape(operator.outputs[0]):
        return [operator]  # the two versions broadcast differently
    return [editor.operator("SELECT_V2", operator.inputs, operator.outputs[0])]


_RULES = {"SIGN": _sign, "SELECT": _select}


def real_first_by_counting(mask: Tensor) -> Tensor:
    """`real_first` for one sample [1, steps], with no sort.

    Count the real steps along the sample, and then the others. Place j goes to the step at which the count passes j,
    which is found in two rounds, among blocks and within one, so that no table has steps x steps entries.
    """
    steps = mask.shape[1]
    size = math.isqrt(2 * steps - 1) + 1
    real = ops.cast(mask[0], "float32")
    counts = ops.cumsum(ops.pad(ops.concatenate([real, 1 - real]), [[0, size * size - 2 * steps]]))
    blocks, places = ops.reshape(counts, (size, size)), ops.reshape(ops.arange(steps, dtype="float32"), (steps, 1))
    block = ops.sum(ops.cast(ops.reshape(blocks[:, -1], (1, size)) <= places, "float32"), axis=1)
    found = ops.take(blocks, ops.cast(block, "int32"), axis=0)
    index = block * size + ops.sum(ops.cast(found <= places, "float32"), axis=1)
    return ops.reshape(ops.cast(ops.where(index < steps, index, index - steps), "int32"), (1, steps))
