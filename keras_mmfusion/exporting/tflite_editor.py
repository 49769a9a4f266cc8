"""Reads, edits and writes a TFLite file's graph."""

from collections.abc import Callable, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

type Operator = schema.OperatorT
FLOAT = schema.TensorType.FLOAT32
_TYPES = {name: getattr(schema.TensorType, name.upper()) for name in ("float32", "float16", "int32", "int8", "bool")}
_DTYPES = {code: name for name, code in _TYPES.items()}
_KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
# Codes from this one on do not fit the schema's older field.
_LARGE_CODE = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES


class Editor:
    """A tensor is its number in `graph`, which starts as the main subgraph."""

    def __init__(self, content: bytes) -> None:
        self.model = flatbuffer_utils.read_model_from_bytearray(content)
        self.graph = self.model.subgraphs[0]
        self._constants: dict[Any, int] = {}

    def kind(self, operator: Operator) -> str:
        code = self.model.operatorCodes[operator.opcodeIndex]
        return _KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)]

    def shape(self, tensor: int) -> tuple[int, ...]:
        shape = self.graph.tensors[tensor].shape
        return () if shape is None else tuple(map(int, shape))

    def dtype(self, tensor: int) -> str | None:
        return _DTYPES.get(self.graph.tensors[tensor].type)

    def values(self, tensor: int) -> Any:
        """A constant's array; None for any other tensor, and for -1, which is an input that is left out."""
        data = None if tensor < 0 else self.model.buffers[self.graph.tensors[tensor].buffer].data
        if data is None or not self.dtype(tensor):
            return None
        return np.frombuffer(data, self.dtype(tensor)).reshape(self.shape(tensor))

    def add_tensor(self, shape: Sequence[int], dtype: str, quantization: Any = None) -> int:
        tensor = schema.TensorT(shape=np.array(shape, "int32"), type=_TYPES[dtype], quantization=quantization)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_constant(self, values: np.ndarray, quantization: Any = None) -> int:
        """Equal constants are stored once."""
        grid = quantization and (quantization.scale.tobytes(), quantization.zeroPoint.tobytes())
        key = id(self.graph), values.dtype.name, values.shape, values.tobytes(), grid
        if key not in self._constants:
            self._constants[key] = self.add_tensor(values.shape, values.dtype.name, quantization)
            self.graph.tensors[-1].buffer = self._add_buffer(values.tobytes())
        return self._constants[key]

    def _add_buffer(self, data: bytes) -> int:
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(data, "uint8")))
        return len(self.model.buffers) - 1

    def code(self, kind: str, version: int = 1) -> int:
        number, codes = getattr(schema.BuiltinOperator, kind), self.model.operatorCodes
        if number not in [code.builtinCode for code in codes]:
            codes.append(schema.OperatorCodeT(deprecatedBuiltinCode=min(number, _LARGE_CODE), builtinCode=number))
        index = [code.builtinCode for code in codes].index(number)
        codes[index].version = max(codes[index].version, version)
        return index

    def operator(
        self, kind: str, inputs: Sequence[int], output: int, options: Any = None, version: int = 1
    ) -> Operator:
        operator = schema.OperatorT(opcodeIndex=self.code(kind, version), inputs=list(inputs), outputs=[output])
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        return operator

    def rewrite(self, rule: Callable[[Operator], list[Operator]]) -> None:
        """Replaces each operator, in order, by those that `rule` gives for it."""
        for operator in self.graph.operators:
            operator.inputs, operator.outputs = list(map(int, operator.inputs)), list(map(int, operator.outputs))
        self.graph.operators = [new for operator in self.graph.operators for new in rule(operator)]

    def set_metadata(self, name: str, text: str) -> None:
        entry = schema.MetadataT(name=name.encode(), buffer=self._add_buffer(text.encode()))
        self.model.metadata = [*(other for other in self.model.metadata or [] if other.name != entry.name), entry]

    def to_bytes(self) -> bytes:
        """The file, without what no output needs. This uses the editor up."""
        for index, graph in enumerate(self.model.subgraphs):
            numbers = _prune(graph)
            for signature in (each for each in self.model.signatureDefs if each.subgraphIndex == index):
                for entry in [*signature.inputs, *signature.outputs]:
                    entry.tensorIndex = numbers[entry.tensorIndex]
        tensors = [tensor for graph in self.model.subgraphs for tensor in graph.tensors]
        holders = [*tensors, *(self.model.metadata or [])]
        for holder in holders:
            holder.buffer = 0 if self.model.buffers[holder.buffer].data is None else holder.buffer
        self.model.buffers = _renumber(self.model.buffers, holders, "buffer", always=[0])
        operators = [operator for graph in self.model.subgraphs for operator in graph.operators]
        self.model.operatorCodes = _renumber(self.model.operatorCodes, operators, "opcodeIndex")
        builder = _Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def quantization(scale: Any, zero: int = 0, axis: int = 0) -> schema.QuantizationParametersT:
    """A number is `scale` * (its integer - `zero`). Several scales run along `axis`."""
    scale = np.ravel(scale).astype("float32")
    zeros = np.full(scale.size, zero, "int64")
    return schema.QuantizationParametersT(scale=scale, zeroPoint=zeros, quantizedDimension=axis)


def _prune(graph: schema.SubGraphT) -> dict[int, int]:
    """Drops unused operators and tensors, and the inner tensors' names. Returns each kept tensor's new number."""
    needed, operators = set(graph.outputs), []
    for operator in reversed(graph.operators or []):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs, operator.outputs)
            operators.append(operator)
    graph.operators = operators[::-1]
    ends = {*graph.inputs, *graph.outputs}
    kept = sorted((needed | ends) - {-1})
    for index in kept:
        tensor = graph.tensors[index]
        tensor.name = tensor.name if index in ends else None
        if tensor.quantization and tensor.quantization.scale is None:
            tensor.quantization = None
    numbers = {old: new for new, old in enumerate(kept)} | {-1: -1}
    graph.tensors = [graph.tensors[index] for index in kept]
    for part in [graph, *graph.operators]:
        part.inputs, part.outputs = (np.array([numbers[x] for x in xs], "int32") for xs in (part.inputs, part.outputs))
    return numbers


def _renumber(items: list[Any], holders: list[Any], field: str, always: Sequence[int] = ()) -> list[Any]:
    """The items that some holder's field points to. The holders get their new places."""
    kept = sorted({*always, *(getattr(holder, field) for holder in holders)})
    places = {old: new for new, old in enumerate(kept)}
    for holder in holders:
        setattr(holder, field, places[getattr(holder, field)])
    return [items[index] for index in kept]


class _Builder(flatbuffers.Builder):
    """Writes equal vectors once, and buffers at the multiples of 16 bytes that the schema asks for."""

    def __init__(self) -> None:
        super().__init__()
        self._written: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        if (key := (x.dtype.name, x.tobytes())) not in self._written:
            self.Prep(16 if x.dtype == "uint8" else max(x.itemsize, 4), x.nbytes)
            self._written[key] = super().CreateNumpyVector(x)
        return self._written[key]
