"""Arranges the operands in a TFLite file of fixed shapes for LiteRT's speed and TFLite Micro's memory."""

import math

import numpy as np

from keras_mmfusion.exporting.quantizing import is_kernel
from keras_mmfusion.exporting.tflite_editor import Editor, Operator

# Micro keeps a transposed copy of a matmul's right operand for good. Above this size, an operation for it is smaller.
_LARGE_OPERAND = 256
# LiteRT broadcasts row by row, which is slow for rows shorter than this. A small constant is written out instead.
_SHORT_ROW, _MOST_WRITTEN_OUT = 8, 1024


def lay_out(editor: Editor) -> None:
    editor.rewrite(_Layout(editor).rewritten)


class _Layout:
    """`flipped` gives, for some tensors, the one with the last two axes swapped. Any that nothing reads is pruned."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.flipped: dict[int, int] = {}

    def rewritten(self, operator: Operator) -> list[Operator]:
        rules = {"BATCH_MATMUL": self._matmul, "ADD": self._bias, "MUL": self._factor}
        rule = rules.get(self.editor.kind(operator))
        return rule(operator) if rule and self.editor.dtype(operator.outputs[0]) == "float32" else [operator]

    def _matmul(self, operator: Operator) -> list[Operator]:
        """A kernel goes on the right, where LiteRT prepares it once, and the right operand is given transposed."""
        editor, (left, right), options = self.editor, operator.inputs, operator.builtinOptions
        swap, before = is_kernel(editor.values(left)) and not options.adjX, []
        if options.adjY:
            pass
        elif editor.values(right) is not None:
            right = editor.add_constant(editor.values(right).swapaxes(-1, -2))
        elif swap or math.prod(editor.shape(right)) > _LARGE_OPERAND:
            before = [] if right in self.flipped else [self._transposition(right, self._flip(right))]
            right = self.flipped[right]
        else:
            return [operator]
        options.adjY, operator.inputs = True, [right, left] if swap else [left, right]
        return [*before, *(self._giving_flipped(operator) if swap else [operator])]

    def _bias(self, operator: Operator) -> list[Operator]:
        """It is added before a product is turned back, so that the next product may need no turning at all."""
        source, bias = operator.inputs[0], self.editor.values(operator.inputs[1])
        if source not in self.flipped or bias is None or bias.ndim < 2:
            return [operator]
        operator.inputs = [self.flipped[source], self.editor.add_constant(bias.swapaxes(-1, -2))]
        return self._giving_flipped(operator)

    def _factor(self, operator: Operator) -> list[Operator]:
        """Such as the mask of a window's padding, which all the views of a sensor's few axes share."""
        factor, shape = self.editor.values(operator.inputs[1]), self.editor.shape(operator.outputs[0])
        is_column = factor is not None and factor.size > 1 and factor.shape[-1] == 1
        if is_column and shape[-1] < _SHORT_ROW and math.prod(shape) <= _MOST_WRITTEN_OUT:
            operator.inputs[1] = self.editor.add_constant(np.broadcast_to(factor, shape))
        return [operator]

    def _giving_flipped(self, operator: Operator) -> list[Operator]:
        (output,) = operator.outputs
        operator.outputs = [self._flip(output)]
        return [operator, self._transposition(self.flipped[output], output)]

    def _flip(self, tensor: int) -> int:
        *stack, rows, columns = self.editor.shape(tensor)
        self.flipped[tensor] = self.editor.add_tensor([*stack, columns, rows], "float32")
        return self.flipped[tensor]

    def _transposition(self, source: int, target: int) -> Operator:
        *stack, rows, columns = range(len(self.editor.shape(source)))
        order = self.editor.add_constant(np.array([*stack, columns, rows], "int32"))
        return self.editor.operator("TRANSPOSE", [source, order], target)
