import json
import re
import shutil
import subprocess

import grpc
import numpy as np
from google.protobuf import json_format, message_factory
from helpers import ROOT

from feedline.formats import tensor_proto
from feedline.serving.grpc_messages import POOL

PREDICT = "tensorflow.serving.PredictionService/Predict"
METADATA = "tensorflow.serving.PredictionService/GetModelMetadata"
STATUS = "tensorflow.serving.ModelService/GetModelStatus"


def address(server):
    return re.search(r"gRPC at (\S+)", server.log)[1]


def port(server):
    return int(address(server).rpartition(":")[2])


def channel(server, **options):
    """It has a connection of its own."""
    options = {"use_local_subchannel_pool": 1, "enable_http_proxy": 0, "max_receive_message_length": -1} | options
    return grpc.insecure_channel(address(server), [(f"grpc.{name}", value) for name, value in options.items()])


def grpcurl(server, *arguments, body=None):
    program = shutil.which("grpcurl") or ROOT / "build/grpcurl/bin/grpcurl"
    data = [] if body is None else ["-emit-defaults", "-d", json.dumps(body)]
    done = subprocess.run([program, "-plaintext", *data, address(server), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout if body is None else json.loads(done.stdout)


def message(name):
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"tensorflow.serving.{name}"))


def request(inputs, output_filter=(), **spec):
    """Each input is an array, or the JSON of a tensor."""
    made = message("PredictRequest")(model_spec={"name": "model"} | spec, output_filter=output_filter)
    for name, value in inputs.items():
        if isinstance(value, np.ndarray):
            dtype = "bytes" if value.dtype.hasobject else value.dtype.name
            made.inputs[name].ParseFromString(tensor_proto.serialize(value, dtype))
        else:
            json_format.ParseDict(value, made.inputs[name])
    return made.SerializeToString()


def tensor(dtype, shape, **values):
    return {"dtype": f"DT_{dtype}", "tensor_shape": {"dim": [{"size": size} for size in shape]}, **values}


def outputs(response):
    found = message("PredictResponse").FromString(response).outputs
    return {name: tensor_proto.parse(value.SerializeToString()).tolist() for name, value in found.items()}


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"
    return "no refusal"
