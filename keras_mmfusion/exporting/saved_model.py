"""A SavedModel for TF Serving, with a warm-up record and a sample request."""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from keras_mmfusion.exporting.interface import METADATA_KEY, Arrays, Call, Interface
from keras_mmfusion.exporting.tracing import Graph, trace
from keras_mmfusion.zoo.fusion_model import FusionModel

SIGNATURE = "serving_default"
_SAMPLE_STEPS = 4


def write(model: FusionModel, interface: Interface, path: Path) -> None:
    write_graph(trace(model, interface), path)
    extra, sample = path / "assets.extra", _sample(interface)
    extra.mkdir()
    (extra / f"{METADATA_KEY}.json").write_text(interface.to_json())
    request = {"signature_name": SIGNATURE, "inputs": {name: x.tolist() for name, x in sample.items()}}
    (extra / "request.json").write_text(json.dumps(request) + "\n")
    with tf.io.TFRecordWriter(str(extra / "tf_serving_warmup_requests")) as records:
        records.write(_prediction_log(sample))


def write_graph(graph: Graph, path: Path) -> None:
    """Unlike `tf.saved_model.save`, which rewrites names as identifiers, the builder keeps a signature's keys."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), _session() as session:
        tf.import_graph_def(graph.definition, name="")
        signature = v1.saved_model.predict_signature_def(graph.inputs, graph.outputs)
        builder = v1.saved_model.Builder(str(path))
        # Without the attributes that have their default value, older servers can read the graph.
        builder.add_meta_graph_and_variables(session, ["serve"], {SIGNATURE: signature}, strip_default_attrs=True)
        builder.save()


def load(path: Path) -> Call:
    """Runs the signature in a session, as TF Serving does."""
    (meta_graph,) = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs
    with tf.Graph().as_default():
        tf.compat.v1.train.import_meta_graph(meta_graph)
        session = _session()
    signature = meta_graph.signature_def[SIGNATURE]
    fetches = {name: tensor.name for name, tensor in signature.outputs.items()}
    return lambda inputs: session.run(fetches, {signature.inputs[name].name: x for name, x in inputs.items()})


def _session() -> tf.compat.v1.Session:
    return tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}))


def _sample(interface: Interface) -> Arrays:
    """One sample of zeros, with every step real."""
    sample = {}
    for name, (shape, dtype) in interface.inputs.items():
        sizes = [1, *(size if isinstance(size, int) else _SAMPLE_STEPS for size in shape[1:])]
        sample[name] = np.full(sizes, dtype == "int32", dtype)
    return sample


def _prediction_log(inputs: Arrays) -> bytes:
    """PredictionLog(predict_log=PredictLog(request=PredictRequest(model_spec, inputs))), serialised.

    The package with these messages would install a second TensorFlow over the user's.
    """
    request = _field(1, _field(3, SIGNATURE.encode()))
    for name, x in inputs.items():
        request += _field(2, _field(1, name.encode()) + _field(2, tf.make_tensor_proto(x).SerializeToString()))
    return _field(6, _field(1, request))


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field: `BytesList` writes it as field 1, and only the first byte differs."""
    return bytes([number << 3 | 2]) + tf.train.BytesList(value=[content]).SerializeToString()[1:]
