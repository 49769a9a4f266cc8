"""A SavedModel for TF Serving, with a warm-up record, a sample request and a batching configuration."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from keras_mmfusion.exporting.interface import METADATA_KEY, Arrays, Call, Interface
from keras_mmfusion.exporting.running import with_lengths
from keras_mmfusion.exporting.tracing import Graph, trace
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.spec import mask_key
from keras_mmfusion.zoo.fusion_model import FusionModel

SIGNATURE = "serving_default"
# The server pads a request's tensors with their first element, which would extend a mask. It cannot alter a length.
LENGTHS_SIGNATURE = "lengths"
_STEPS_IF_UNKNOWN = 4
_BATCHING = """max_batch_size { value: 32 }
batch_timeout_micros { value: 2000 }
max_enqueued_batches { value: 100 }
"""


def write(model: FusionModel, interface: Interface, path: Path) -> None:
    graph, lengths = trace(model, interface), interface.about.get("length_inputs", {})
    write_graph(graph, path, lengths)
    extra, sample = path / "assets.extra", _sample(interface)
    signature = LENGTHS_SIGNATURE if lengths else SIGNATURE
    extra.mkdir()
    (extra / f"{METADATA_KEY}.json").write_text(interface.to_json())
    request = {"signature_name": signature, "inputs": {name: x.tolist() for name, x in sample.items()}}
    (extra / "request.json").write_text(json.dumps(request) + "\n")
    if not interface.form.steps:
        pads = json.dumps(not model.padding_is_data)
        (extra / "batching.config").write_text(f"{_BATCHING}pad_variable_length_inputs: {pads}\n")
    with tf.io.TFRecordWriter(str(extra / "tf_serving_warmup_requests")) as records:
        records.write(_prediction_log(signature, sample))


def write_graph(graph: Graph, path: Path, lengths: Mapping[str, str] | None = None) -> None:
    """Unlike `tf.saved_model.save`, which rewrites names as identifiers, the builder keeps a signature's keys."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), _session() as session:
        inputs = _input_tensors(graph, lengths or {})
        replacements = {tensor.name: inputs[SIGNATURE][name] for name, tensor in graph.inputs.items()}
        names = [tensor.name for tensor in graph.outputs.values()]
        results = tf.import_graph_def(graph.definition, replacements, names, name="model")
        outputs = dict(zip(graph.outputs, results, strict=True))
        signatures = {name: v1.saved_model.predict_signature_def(own, outputs) for name, own in inputs.items()}
        builder = v1.saved_model.Builder(str(path))
        # Without the attributes that have their default value, older servers can read the graph.
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, strip_default_attrs=True)
        builder.save()


def _input_tensors(graph: Graph, lengths: Mapping[str, str]) -> dict[str, dict[str, Tensor]]:
    """Each signature's inputs. They share one graph, in which a mask that is not fed is made from the lengths."""
    v1 = tf.compat.v1
    masks = [mask_key(stream) for stream in lengths]
    common = {
        name: v1.placeholder(x.dtype, x.shape, x.op.name) for name, x in graph.inputs.items() if name not in masks
    }
    if not lengths:
        return {SIGNATURE: common}
    by_masks, by_lengths = dict(common), dict(common)
    for mask, (stream, name) in zip(masks, lengths.items(), strict=True):
        by_lengths[name] = v1.placeholder("int32", [None], "length")
        made = tf.sequence_mask(by_lengths[name], tf.shape(common[stream])[1], "int32")
        by_masks[mask] = v1.placeholder_with_default(made, [None, None], "mask")
    return {SIGNATURE: by_masks, LENGTHS_SIGNATURE: by_lengths}


def load(path: Path) -> Call:
    """Runs the signature that has the given inputs, in a session, as TF Serving does."""
    (meta_graph,) = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs
    with tf.Graph().as_default():
        tf.compat.v1.train.import_meta_graph(meta_graph)
        session = _session()
    signatures = {frozenset(signature.inputs): signature for signature in meta_graph.signature_def.values()}

    def call(inputs: Arrays) -> Arrays:
        signature = signatures[frozenset(inputs)]
        fetches = {name: tensor.name for name, tensor in signature.outputs.items()}
        return session.run(fetches, {signature.inputs[name].name: x for name, x in inputs.items()})

    return call


def _session() -> tf.compat.v1.Session:
    return tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}))


def _sample(interface: Interface) -> Arrays:
    """One sample of zeros, of the usual lengths."""
    about, sample = interface.about, {}
    steps = {stream: about["steps"].get(stream, _STEPS_IF_UNKNOWN) for stream in about["streams"]}
    sizes = {"batch": 1, "steps": max(steps.values())} | {f"{stream}_steps": count for stream, count in steps.items()}
    for name, (shape, dtype) in interface.inputs.items():
        is_mask = name in map(mask_key, steps)
        sample[name] = np.full([sizes[size] if isinstance(size, str) else size for size in shape], is_mask, dtype)
    return with_lengths(interface, sample)


def _prediction_log(signature: str, inputs: Arrays) -> bytes:
    """PredictionLog(predict_log=PredictLog(request=PredictRequest(model_spec, inputs))), serialised.

    The package with these messages would install a second TensorFlow over the user's.
    """
    request = _field(1, _field(3, signature.encode()))
    for name, x in inputs.items():
        request += _field(2, _field(1, name.encode()) + _field(2, tf.make_tensor_proto(x).SerializeToString()))
    return _field(6, _field(1, request))


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field: `BytesList` writes it as field 1, and only the first byte differs."""
    return bytes([number << 3 | 2]) + tf.train.BytesList(value=[content]).SerializeToString()[1:]
