"""Makes a TFLite file of fixed shapes compute in int8, with ranges that are measured on real samples.

Every product with a kernel becomes an integer one, and so does all that lies between two of them and is safe in eight
bits. The inputs' scaling, the norms and the softmaxes stay in float32, where quantising costs most of the accuracy.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from keras_mmfusion.exporting.interface import Arrays
from keras_mmfusion.exporting.quantizing import is_kernel
from keras_mmfusion.exporting.tflite_editor import Editor, Operator, quantization

# A scale and a zero point.
Grid = tuple[float, int]
Ranges = dict[int, tuple[float, float]]

# After `lay_out`, a kernel is the second input of each.
_PRODUCTS = {"CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"}
# These only move numbers, so they lose nothing.
_MOVES = {"RESHAPE", "TRANSPOSE", "STRIDED_SLICE", "SPLIT", "UNPACK", "REDUCE_MAX"}
# The runtimes prescribe the grids of these results.
_FIXED_GRIDS = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}
_ARITHMETIC = {"ADD", "MUL", *_FIXED_GRIDS}
# A narrower matrix is no layer's kernel but, say, the weights of a mean; or it gives the few numbers of a regression.
_NARROWEST_KERNEL = 4
# Rows get scales of their own, which take room, only where their sizes are further apart than this.
_UNEVEN_ROWS = 3


def to_integers(content: bytes, samples: Sequence[Arrays], error_of: Callable[[bytes], float], aim: float) -> bytes:
    """Gives up integers, where they cost most, until `error_of` the file is at most `aim`."""
    editor = Editor(content)
    kernels = sorted({kernel for op in editor.graph.operators if (kernel := _kernel_of(editor, op)) is not None})
    if not kernels:
        raise ValueError("It has no kernel that could be int8, outside loops that are too long to unroll.")
    ranges = _measure(content, editor, samples)

    def build(chosen: Collection[int], between: bool = False) -> bytes:
        return _Rewriter(Editor(content), ranges, chosen, between).to_bytes()

    for between in (True, False):
        if error_of(result := build(kernels, between)) <= aim:
            return result
    kernels.sort(key=lambda kernel: error_of(build([kernel])))
    harmless = bisect_right(range(1, len(kernels)), aim, key=lambda count: error_of(build(kernels[:count])))
    return build(kernels[: max(harmless, 1)])


def _kernel_of(editor: Editor, operator: Operator) -> int | None:
    values = editor.values(operator.inputs[1]) if editor.kind(operator) in _PRODUCTS else None
    if values is not None and editor.kind(operator) == "CONV_2D":
        values = values.reshape(len(values), -1)
    return int(operator.inputs[1]) if is_kernel(values, _NARROWEST_KERNEL) else None


def _variables(editor: Editor, operator: Operator) -> list[int]:
    return [int(x) for x in operator.inputs if x >= 0 and editor.values(x) is None]


def _measure(content: bytes, editor: Editor, samples: Sequence[Arrays]) -> Ranges:
    """The least and the most, and at least zero, of every tensor that may become int8."""
    operators = editor.graph.operators
    every = _integer_operators(editor, {_kernel_of(editor, operator) for operator in operators} - {None}, True)
    tensors = sorted({int(x) for at in every for x in [*_variables(editor, operators[at]), *operators[at].outputs]})
    interpreter = Interpreter(
        model_content=content,
        experimental_preserve_all_tensors=True,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    run, seen = interpreter.get_signature_runner(), []
    for sample in samples:
        run(**sample)
        seen.append([(x.min(), x.max()) for x in map(interpreter.get_tensor, tensors)])
    lows, highs = np.transpose(seen, (2, 0, 1))
    extremes = zip(lows.min(axis=0, initial=0).tolist(), highs.max(axis=0, initial=0).tolist(), strict=True)
    ranges = dict(zip(tensors, extremes, strict=True))
    # The steps of an unrolled loop share a kernel. With one range they can share its bias, too.
    shared: dict[int, list[int]] = defaultdict(list)
    for operator in operators:
        if (kernel := _kernel_of(editor, operator)) is not None:
            shared[kernel] += _variables(editor, operator)
    for group in shared.values():
        ranges |= dict.fromkeys(group, (min(ranges[x][0] for x in group), max(ranges[x][1] for x in group)))
    return ranges


def _integer_operators(editor: Editor, kernels: Collection[int | None], between: bool) -> set[int]:
    """The places of the products with these kernels, of the moves after them and, if asked, of what leads to others."""
    operators = editor.graph.operators
    kinds = [editor.kind(operator) for operator in operators]
    products = {at for at, operator in enumerate(operators) if _kernel_of(editor, operator) in kernels}

    def following(allowed: Callable[[int], bool]) -> list[int]:
        places, integer = [], set[int]()
        for at, operator in enumerate(operators):
            if at in products or (allowed(at) and integer.issuperset(_variables(editor, operator))):
                places.append(at)
                integer.update(operator.outputs)
        return places

    leading, wanted = set[int](), set[int]()
    for at in reversed(following(lambda at: kinds[at] in _MOVES | _ARITHMETIC) if between else []):
        if at in products or wanted.intersection(operators[at].outputs):
            leading.add(at)
            wanted.update(_variables(editor, operators[at]))
    return set(following(lambda at: kinds[at] in _MOVES or at in leading))


def _grid(low: float, high: float) -> Grid:
    scale = float(np.float32((high - low) / 255)) or 1.0
    return scale, round(-128 - low / scale)


class _Rewriter:
    """Gives each tensor an int8 twin, with conversions both ways. Those that nothing reads are pruned."""

    def __init__(self, editor: Editor, ranges: Ranges, kernels: Collection[int], between: bool) -> None:
        self.editor = editor
        self.ranges = ranges
        self.chosen = {id(editor.graph.operators[at]) for at in _integer_operators(editor, kernels, between)}
        self.twins: dict[int, tuple[int, Grid]] = {}

    def to_bytes(self) -> bytes:
        self.editor.rewrite(lambda operator: self._in_integers(operator) if id(operator) in self.chosen else [operator])
        return self.editor.to_bytes()

    def _twin(self, tensor: int, grid: Grid | None = None) -> int:
        grid = grid or _grid(*self.ranges[tensor])
        self.twins[tensor] = self.editor.add_tensor(self.editor.shape(tensor), "int8", quantization(*grid)), grid
        return self.twins[tensor][0]

    def _in_integers(self, operator: Operator) -> list[Operator]:
        editor, kind, variables = self.editor, self.editor.kind(operator), _variables(self.editor, operator)
        new = [x for x in dict.fromkeys(variables) if x not in self.twins]
        before = [editor.operator("QUANTIZE", [x], self._twin(x)) for x in new]
        grid = self.twins[variables[0]][1]
        if kind in _PRODUCTS:
            self._narrow_kernel(operator, grid[0])
        elif kind in _ARITHMETIC:
            operator.inputs = [x if x in variables else self._constant(editor.values(x)) for x in operator.inputs]
        operator.inputs = [self.twins[x][0] if x in variables else x for x in operator.inputs]
        outputs = operator.outputs
        operator.outputs = [self._twin(x, grid if kind in _MOVES else _FIXED_GRIDS.get(kind)) for x in outputs]
        after = [editor.operator("DEQUANTIZE", [self.twins[x][0]], x, version=2) for x in outputs]
        return [*before, operator, *after]

    def _constant(self, values: np.ndarray) -> int:
        scale, zero = _grid(float(values.min(initial=0)), float(values.max(initial=0)))
        integers = np.clip(np.round(values / scale) + zero, -128, 127)
        return self.editor.add_constant(np.asarray(integers, "int8"), quantization(scale, zero))

    def _narrow_kernel(self, operator: Operator, input_scale: float) -> None:
        editor = self.editor
        kernel = editor.values(operator.inputs[1])
        has_bias = editor.kind(operator) != "BATCH_MATMUL"
        bias = editor.values(operator.inputs[2]) if has_bias else None
        bias = np.zeros(len(kernel), "float32") if bias is None else bias
        # A row's scale is large enough for its bias to fit in 32 bits.
        largest = np.maximum(np.abs(kernel).reshape(len(kernel), -1).max(axis=1), np.abs(bias) / input_scale / 2**23)
        by_row = has_bias and largest.max() > _UNEVEN_ROWS * largest.min()
        scale = np.maximum(largest if by_row else largest.max(keepdims=True), 1e-6 * (largest.max() or 1)) / 127
        integers = np.round(kernel / scale.reshape(-1, *[1] * (kernel.ndim - 1))).astype("int8")
        operator.inputs[1] = editor.add_constant(integers, quantization(scale))
        if has_bias:
            scale = scale * input_scale
            operator.inputs[2] = editor.add_constant(np.round(bias / scale).astype("int32"), quantization(scale))
