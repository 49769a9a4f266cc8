"""The artifacts where users run them: without this package, and under the names that the streams have."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.exporting.formats import SERVING
from tests.exporting.support import on_tensorflow, padded_batch, tiny
from tests.helpers import apart, close, normal, python

pytestmark = on_tensorflow
STREAMS = {"Left Arm": 3, "Left_Arm": 2, "声, é:0": 2, "output": 1}
LENGTHS = [5, 6, 7, 8]
CLASSES = ["calm", "très gai", "tense"]

WITHOUT_FRAMEWORKS = """
import json, sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "keras_mmfusion", "jax", "torch"]))
import numpy as np
path, batch = sys.argv[1], dict(np.load(sys.argv[2]))
if path.endswith(".tflite"):
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_litert.tools.flatbuffer_utils import read_model
    file = read_model(path)
    assert not any(code.customCode for code in file.operatorCodes)
    (about,) = [json.loads(bytes(file.buffers[m.buffer].data)) for m in file.metadata if m.name == b"keras_mmfusion"]
    output = Interpreter(path).get_signature_runner()(**batch)[about["output"]]
else:
    import onnx, onnxruntime
    onnx.checker.check_model(path)
    session = onnxruntime.InferenceSession(path)
    about = json.loads(session.get_modelmeta().custom_metadata_map["keras_mmfusion"])
    assert session.get_inputs()[0].shape == ["batch", "Left Arm_steps", 3]
    (output,) = session.run([about["output"]], batch)
print(json.dumps([about, output.tolist()]))
"""


@pytest.fixture(scope="module")
def model():
    model = tiny("mfn", STREAMS, class_names=CLASSES)
    model.spec = replace(model.spec, lengths=tuple(LENGTHS))
    for mean, scale in zip(model.stem.means, model.stem.scales, strict=True):
        mean.assign(mean + 0.5)
        scale.assign(scale * 0.7)
    return model


@pytest.fixture(scope="module")
def version(model, tmp_path_factory):
    return mmf.export(model, tmp_path_factory.mktemp("models") / "moods").path


@pytest.fixture(scope="module")
def serve(version, tmp_path_factory):
    """Answers a PredictRequest in TensorFlow's C++ runtime."""
    if "MMFUSION_LIBTENSORFLOW" not in os.environ or not shutil.which("cc"):
        pytest.skip("needs a C compiler, and MMFUSION_LIBTENSORFLOW naming the prefix of libtensorflow")
    import tensorflow as tf
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    prefix, program = Path(os.environ["MMFUSION_LIBTENSORFLOW"]), tmp_path_factory.mktemp("c") / "run"
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined"]
    source = Path(__file__).with_name("run_saved_model.c")
    subprocess.run(["cc", source, "-o", program, *flags, "-ltensorflow", "-ltensorflow_framework"], check=True)
    signatures = SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[0].signature_def

    def serve(request):
        signature = signatures[request.model_spec.signature_name]
        assert signature.method_name == "tensorflow/serving/predict"
        assert set(request.inputs) == set(signature.inputs)
        arguments, values = [program, version, signature.outputs["output_"].name.removesuffix(":0")], b""
        for name, tensor in request.inputs.items():
            array, wanted = tf.make_ndarray(tensor), signature.inputs[name]
            assert tensor.dtype == wanted.dtype
            arguments += [wanted.name.removesuffix(":0"), tensor.dtype, array.ndim, *array.shape]
            values += array.tobytes()
        result = subprocess.run(list(map(str, arguments)), input=values, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        return np.frombuffer(result.stdout, "float32").reshape(-1, len(CLASSES)).copy()

    return serve


def messages(module):
    return pytest.importorskip(f"tensorflow_serving.apis.{module}", reason="needs tensorflow-serving-api")


def check_description(about):
    assert (about["streams"], about["class_names"], about["task"]) == (STREAMS, CLASSES, "classification")


@pytest.mark.parametrize("file", ["model.tflite", "model.onnx"])
def test_a_file_runs_with_no_framework(model, file, tmp_path):
    batch = padded_batch(model)
    np.savez(tmp_path / "batch.npz", **batch)
    result = python("-c", WITHOUT_FRAMEWORKS, mmf.export(model, tmp_path / file).path, tmp_path / "batch.npz")
    assert result.returncode == 0, result.stderr
    about, output = json.loads(result.stdout)
    check_description(about)
    close(np.array(output), model(batch), 1e-4)


def test_a_predict_request_in_the_cpp_runtime(model, serve):
    import tensorflow as tf

    batch, request = padded_batch(model), messages("predict_pb2").PredictRequest()
    request.model_spec.name, request.model_spec.signature_name = "moods", "serving_default"
    for name, array in batch.items():
        request.inputs[name].CopyFrom(tf.make_tensor_proto(array))
    close(serve(type(request).FromString(request.SerializeToString())), model(batch), 1e-4)


def test_the_warm_up_record_is_the_sample_request_and_runs(model, version, serve):
    import tensorflow as tf

    extra = version / "assets.extra"
    (record,) = tf.data.TFRecordDataset(str(extra / "tf_serving_warmup_requests")).as_numpy_iterator()
    request = messages("prediction_log_pb2").PredictionLog.FromString(record).predict_log.request
    batch = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
    sample = {"signature_name": "lengths", "inputs": {name: x.tolist() for name, x in batch.items()}}
    assert json.loads((extra / "request.json").read_text()) == sample
    assert [batch[name].shape[1] for name in STREAMS] == [batch[f"{name}_length"][0] for name in STREAMS] == LENGTHS
    close(serve(request), model({name: batch[name] for name in STREAMS}), 1e-4)


def batched_by_the_server(requests):
    """As with `pad_variable_length_inputs`: each tensor is padded at its end, with its own first element."""
    batch = {}
    for name in requests[0]:
        tensors = [request[name] for request in requests]
        shape = np.max([x.shape for x in tensors], axis=0)
        padded = [np.pad(x, [(0, n) for n in shape - x.shape], constant_values=x.flat[0]) for x in tensors]
        batch[name] = np.concatenate(padded)
    return batch


def test_the_servers_padding_alters_masks_but_not_lengths(model, version):
    call = SERVING.implementation().load(version)
    samples = [{name: normal(1, steps, width) for name, width in STREAMS.items()} for steps in (12, 6, 1)]
    expected = np.concatenate([model(sample) for sample in samples])

    def served(request_of):
        return call(batched_by_the_server([request_of(sample) for sample in samples]))["output_"]

    def with_lengths(sample):
        return sample | {f"{name}_length": np.array(x.shape[1:2], "int32") for name, x in sample.items()}

    def with_masks(sample):
        return sample | {f"{name}_mask": np.ones(x.shape[:2], "int32") for name, x in sample.items()}

    def with_a_masked_first_step(sample):
        return {name: np.insert(x, 0, 0, axis=1) for name, x in with_masks(sample).items()}

    close(served(with_lengths), expected, 1e-4)
    apart(served(with_masks), expected)
    close(served(with_a_masked_first_step), expected, 1e-4)
    assert "pad_variable_length_inputs: true" in (version / "assets.extra" / "batching.config").read_text()


def test_the_saved_model_describes_itself(version):
    assert version.parts[-2:] == ("moods", "1")
    check_description(json.loads((version / "assets.extra" / "keras_mmfusion.json").read_text()))


def test_pythons_loader_reads_both_signatures(tmp_path):
    import tensorflow as tf

    model = tiny("lmf", {"IMU": 3, "voice": 2})
    batch = padded_batch(model)
    signatures = tf.saved_model.load(str(mmf.export(model, tmp_path).path)).signatures
    close(signatures["serving_default"](**batch)["output"], model(batch), 1e-4)
    whole = {"IMU": normal(1, 4, 3), "voice": normal(1, 2, 2)}
    lengths = {"IMU_length": tf.constant([4]), "voice_length": tf.constant([2])}
    close(signatures["lengths"](**whole, **lengths)["output"], model(whole), 1e-4)
