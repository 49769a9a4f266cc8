"""An ONNX file."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import tf2onnx

from keras_mmfusion.exporting.interface import METADATA_KEY, Call, Interface
from keras_mmfusion.exporting.tracing import trace
from keras_mmfusion.zoo.fusion_model import FusionModel

OPSET = 18


def write(model: FusionModel, interface: Interface, path: Path) -> None:
    graph = trace(model, interface)
    converted, _ = tf2onnx.convert.from_graph_def(
        graph.definition,
        name=type(model).__name__,
        input_names=[tensor.name for tensor in graph.inputs.values()],
        output_names=[tensor.name for tensor in graph.outputs.values()],
        opset=OPSET,
        custom_rewriter=[_keep_selects],
        tensors_to_rename={tensor.name: name for name, tensor in (graph.inputs | graph.outputs).items()},
    )
    for entry in converted.graph.input:
        for dimension, size in zip(entry.type.tensor_type.shape.dim, interface.inputs[entry.name].shape, strict=True):
            if isinstance(size, str):
                dimension.dim_param = size
    for entry in converted.graph.output:
        entry.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(converted, {METADATA_KEY: interface.to_json()})
    path.write_bytes(converted.SerializeToString())


def _keep_selects(graph: Any, nodes: list[Any]) -> list[Any]:
    """tf2onnx would turn `where` into products and a sum, which let the NaN in padding through."""
    for node in nodes:
        if node.type in ("Select", "SelectV2") and graph.get_dtype(node.output[0]) == onnx.TensorProto.FLOAT:
            node.set_attr("handles_nan", True)
    return nodes


def load(path: Path) -> Call:
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
