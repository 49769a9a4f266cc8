"""An ONNX file."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx
from tf2onnx import optimizer

from keras_mmfusion.exporting.interface import METADATA_KEY, Call, Interface
from keras_mmfusion.exporting.tracing import Graph, trace
from keras_mmfusion.zoo.fusion_model import FusionModel

OPSET = 18
# Left out: the one for reshapes, which writes invalid shapes when two axes are dynamic, and those for other networks.
_OPTIMIZERS = {
    "transposes": optimizer.TransposeOptimizer,
    "constants": optimizer.ConstFoldOptimizer,
    "loops": optimizer.LoopOptimizer,
    "duplicates": optimizer.MergeDuplicatedNodesOptimizer,
    "identities": optimizer.IdentityOptimizer,
    "pairs": optimizer.BackToBackOptimizer,
}


def write(model: FusionModel, interface: Interface, path: Path) -> None:
    converted = _convert(trace(model, interface)).make_model(type(model).__name__)
    for entry in converted.graph.input:
        for dimension, size in zip(entry.type.tensor_type.shape.dim, interface.inputs[entry.name].shape, strict=True):
            if isinstance(size, str):
                dimension.dim_param = size
    for entry in converted.graph.output:
        if not interface.form.steps:
            entry.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(converted, {METADATA_KEY: interface.to_json()})
    path.write_bytes(converted.SerializeToString())


def _convert(graph: Graph) -> Any:
    """The steps of `tf2onnx.convert`, which spends most of its time copying the graph in case an optimiser fails."""
    inputs, outputs = ([tensor.name for tensor in tensors.values()] for tensors in (graph.inputs, graph.outputs))
    for nodes in [graph.definition.node, *(function.node_def for function in graph.definition.library.function)]:
        for node in nodes:
            node.attr.pop("_lower_using_switch_merge", None)  # tf2onnx cannot read a lowered loop's history
    with tf.Graph().as_default() as folded:
        tf.import_graph_def(tf2onnx.tf_loader.tf_optimize(inputs, outputs, graph.definition), name="")
        converted = tf2onnx.tfonnx.process_tf_graph(
            folded,
            opset=OPSET,
            input_names=inputs,
            output_names=outputs,
            custom_rewriter=[_keep_selects],
            tensors_to_rename={tensor.name: name for name, tensor in (graph.inputs | graph.outputs).items()},
        )
    return optimizer.optimize_graph(converted, catch_errors=False, optimizers=_OPTIMIZERS)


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
