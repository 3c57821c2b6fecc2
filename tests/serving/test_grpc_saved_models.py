"""TF Serving's own stubs, against SavedModels."""

import shutil

import numpy as np
import pytest
from google.protobuf import json_format
from grpc_helpers import PREDICT, channel, grpcurl, refusal, tensor
from helpers import ROOT
from serving_helpers import serving

import feedline as fl
from feedline.core.dtypes import NUMBERS
from feedline.serving.grpc_messages import POOL

pytestmark = pytest.mark.framework
RELEASED, FOREIGN, OURS = 1, 2, 3


@pytest.fixture(scope="module")
def apis(tf):
    from tensorflow_serving import apis
    from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc  # noqa: F401

    return apis


@pytest.fixture(scope="module")
def server(tf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grpc") / "model"
    shutil.copytree(ROOT / "tests/data/stored/0.1.0/model", folder)

    specs = {name: tf.TensorSpec(None, name, name) for name in (*NUMBERS, "string")}
    functions = {
        "echo": tf.function(lambda **tensors: tensors).get_concrete_function(**specs),
        "serving_default": tf.function(lambda x: {"y": x - tf.reduce_mean(x)}).get_concrete_function(
            tf.TensorSpec([None, 2])
        ),
    }
    tf.saved_model.save(tf.Module(), str(folder / str(FOREIGN)), functions)

    records = {"wave": [np.ones(3, "f4"), np.ones(5, "f4")], "gain": [1.0, 3.0]}
    data = fl.from_arrays(records, schema="wave: float32[?]; gain: float32 = 2").batch(2, pad=0)
    model = tf.Module()
    model.call = tf.function(lambda batch: batch["wave"] * batch["gain"][:, None])
    inputs = {"wave_bytes": "wave", "gain": "gain"}
    fl.export(model.call, folder / str(OURS), data, {"wave": "wave", "gain": "gain"}, inputs)
    with serving(folder, "--grpc-port", "0", "--keep-versions", "3") as server, channel(server) as server.channel:
        yield server


@pytest.fixture
def predict(tf, apis, server):
    def predict(version, inputs, signature_name=""):
        spec = {"name": "model", "version": {"value": version}, "signature_name": signature_name}
        tensors = {name: tf.make_tensor_proto(value) for name, value in inputs.items()}
        stub = apis.prediction_service_pb2_grpc.PredictionServiceStub(server.channel)
        response = stub.Predict(apis.predict_pb2.PredictRequest(model_spec=spec, inputs=tensors))
        assert response.model_spec.version.value == version
        return {name: tf.make_ndarray(value) for name, value in response.outputs.items()}

    return predict


@pytest.mark.parametrize("version", [RELEASED, FOREIGN])
def test_stubs_and_grpcurl_get_what_http_gets(server, predict, version):
    x = np.float32([[1, 2], [3, 5], [-0.5, 9]])
    expected = np.float32(server.ask(f"/versions/{version}:predict", {"instances": x.tolist()})[1]["predictions"])
    (found,) = predict(version, {"x": x}).values()
    np.testing.assert_array_equal(found, expected, strict=True)
    inputs = {"x": tensor("FLOAT", x.shape, float_val=x.ravel().tolist())}
    response = grpcurl(server, PREDICT, body={"model_spec": {"name": "model", "version": version}, "inputs": inputs})
    assert [np.float32(each["float_val"]).tolist() for each in response["outputs"].values()] == [found.ravel().tolist()]


def test_every_dtype_comes_back(predict):
    sent = {name: np.arange(-3, 3).reshape(1, 2, 3).astype(name) for name in NUMBERS}
    sent |= {"string": np.array([b"\xff", b""], object), "float32": np.array(1.5, "f4"), "int8": np.ones((0, 2), "i1")}
    found = predict(FOREIGN, sent, "echo")
    for name, value in sent.items():
        np.testing.assert_array_equal(found[name], value, strict=True)


@pytest.mark.parametrize("copies", [1, 40])  # More than a batch goes in one piece.
def test_outputs_of_unequal_size_are_padded_and_defaults_apply(server, predict, copies):
    waves = [np.float32([1, 2, 3]), np.float32([4])] * copies
    found = predict(OURS, {"wave_bytes": [wave.tobytes() for wave in waves]})
    assert found["scores"].tolist() == [[2, 4, 6], [8, 0, 0]] * copies
    cut = [row[:length].tolist() for row, length in zip(found["scores"], found["scores_length"], strict=True)]
    assert cut == server.ask(":predict", fl.encode_request({"wave_bytes": waves}))[1]["predictions"]
    bad = {"wave_bytes": [bytes(4), b"abc"] * copies}
    assert refusal(predict, OURS, bad).startswith("INVALID_ARGUMENT: instance 1, 'wave_bytes'")


@pytest.mark.parametrize("version", [RELEASED, FOREIGN, OURS])
def test_metadata_and_status(apis, server, version):
    def as_json(message):
        return json_format.MessageToDict(message, True, preserving_proto_field_name=True)

    spec = {"name": "model", "version": {"value": version}}
    sent = apis.get_model_metadata_pb2.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
    found = as_json(apis.prediction_service_pb2_grpc.PredictionServiceStub(server.channel).GetModelMetadata(sent))
    del found["metadata"]["signature_def"]["@type"]
    assert found == server.ask(f"/versions/{version}/metadata")[1]
    status = apis.model_service_pb2_grpc.ModelServiceStub(server.channel).GetModelStatus
    found = status(apis.get_model_status_pb2.GetModelStatusRequest(model_spec=spec))
    assert as_json(found) == server.ask(f"/versions/{version}")[1]


def test_the_messages_are_tf_servings(apis):
    def facts(field):
        kind, choice = field.message_type or field.enum_type, field.containing_oneof
        return field.number, field.type, field.is_repeated, kind and kind.full_name, choice and choice.name

    def check(message):
        theirs = apis.predict_pb2.DESCRIPTOR.pool.FindMessageTypeByName(message.full_name)
        for field in message.fields:
            assert facts(field) == facts(other := theirs.fields_by_name[field.name])
            for value in field.enum_type.values if field.enum_type else ():
                assert value.number == other.enum_type.values_by_name[value.name].number
        return 1 + sum(map(check, message.nested_types))

    files = [POOL.FindFileByName(name) for name in ("tensorflow.proto", "tensorflow.serving.proto")]
    assert sum(check(message) for file in files for message in file.message_types_by_name.values()) > 20
