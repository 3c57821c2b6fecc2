"""The messages of TF Serving's gRPC service, as far as this server reads and writes them.

They are in descriptor pools of their own, so they cannot clash with TensorFlow's in one process.
"""

from __future__ import annotations

import re
from typing import Any

import grpc
from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, wrappers_pb2

# Each field is "type name number". A type is "T", "T[]" if repeated, or "T{}" for a map from strings.
# "choice:" before a name puts the field in the message's oneof of that name.
_MESSAGES = {
    "tensorflow": {
        "TensorShapeProto": "TensorShapeProto.Dim[] dim 2, bool unknown_rank 3",
        "TensorShapeProto.Dim": "int64 size 1, string name 2",
        "TensorProto": """
            DataType dtype 1, TensorShapeProto tensor_shape 2, int32 version_number 3, bytes tensor_content 4,
            float[] float_val 5, double[] double_val 6, int32[] int_val 7, bytes[] string_val 8, float[] scomplex_val 9,
            int64[] int64_val 10, bool[] bool_val 11, double[] dcomplex_val 12, int32[] half_val 13,
            uint32[] uint32_val 16, uint64[] uint64_val 17""",
        "TensorInfo": """
            string encoding:name 1, TensorInfo.CooSparse encoding:coo_sparse 4,
            TensorInfo.CompositeTensor encoding:composite_tensor 5,
            DataType dtype 2, TensorShapeProto tensor_shape 3""",
        "TensorInfo.CooSparse": """
            string values_tensor_name 1, string indices_tensor_name 2, string dense_shape_tensor_name 3""",
        "TensorInfo.CompositeTensor": "TensorInfo[] components 2",
        "SignatureDef": "TensorInfo{} inputs 1, TensorInfo{} outputs 2, string method_name 3, TensorProto{} defaults 4",
    },
    "tensorflow.error": {},
    "tensorflow.serving": {
        "ModelSpec": """
            string name 1, google.protobuf.Int64Value version_choice:version 2, string version_choice:version_label 4,
            string signature_name 3""",
        "PredictRequest": "ModelSpec model_spec 1, TensorProto{} inputs 2, string[] output_filter 3",
        "PredictResponse": "TensorProto{} outputs 1, ModelSpec model_spec 2",
        "GetModelMetadataRequest": "ModelSpec model_spec 1, string[] metadata_field 2",
        "GetModelMetadataResponse": "ModelSpec model_spec 1, google.protobuf.Any{} metadata 2",
        "SignatureDefMap": "SignatureDef{} signature_def 1",
        "GetModelStatusRequest": "ModelSpec model_spec 1",
        "GetModelStatusResponse": "ModelVersionStatus[] model_version_status 1",
        "ModelVersionStatus": "int64 version 1, ModelVersionStatus.State state 2, StatusProto status 3",
        "StatusProto": "error.Code error_code 1, string error_message 2",
    },
}
_DATA_TYPES = """
    INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16 QINT16 QUINT16
    UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ
    FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN"""
_STATES = {"UNKNOWN": 0, "START": 10, "LOADING": 20, "AVAILABLE": 30, "UNLOADING": 40, "END": 50}
_ENUMS = {
    "tensorflow": {"DataType": {f"DT_{name}": number for number, name in enumerate(_DATA_TYPES.split())}},
    "tensorflow.error": {"Code": {code.name: code.value[0] for code in grpc.StatusCode}},
    "tensorflow.serving": {"ModelVersionStatus.State": _STATES},
}
PACKAGE = "tensorflow.serving"
SERVICES = {"PredictionService": ("Predict", "GetModelMetadata"), "ModelService": ("GetModelStatus",)}

_Field = descriptor_pb2.FieldDescriptorProto


def _pool(tensor_type: str) -> Any:
    """`tensor_type` is that of the tensors in predictions."""
    pool, files = descriptor_pool.DescriptorPool(), []
    for known in (any_pb2, wrappers_pb2):
        files.append(pool.AddSerializedFile(known.DESCRIPTOR.serialized_pb).name)
    for package, messages in _MESSAGES.items():
        file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3")
        file.dependency.extend(files)
        declared: dict[str, Any] = {}
        for path, fields in messages.items():
            outer, _, name = path.rpartition(".")
            declared[path] = (declared[outer].nested_type if outer else file.message_type).add(name=name)
            for field in fields.split(","):
                own = field.replace("TensorProto", tensor_type) if name.startswith("Predict") else field
                _add_field(declared[path], *own.split())
        for path, numbers in _ENUMS[package].items():
            outer, _, name = path.rpartition(".")
            values = [{"name": each, "number": number} for each, number in numbers.items()]
            declared.get(outer, file).enum_type.add(name=name, value=values)
        for name, methods in SERVICES.items() if package == PACKAGE else ():
            calls = [{"name": m, "input_type": f"{m}Request", "output_type": f"{m}Response"} for m in methods]
            file.service.add(name=name, method=calls)
        files.append(pool.AddSerializedFile(file.SerializeToString()).name)
    return pool


def _add_field(message: Any, kind: str, name: str, number: str) -> None:
    choice, _, name = name.rpartition(":")
    is_single = not kind.endswith(("[]", "{}"))
    field = message.field.add(name=name, number=int(number))
    field.label = _Field.LABEL_OPTIONAL if is_single else _Field.LABEL_REPEATED
    if kind.endswith("{}"):
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry", options={"map_entry": True})
        _add_field(entry, "string", "key", "1")
        _add_field(entry, kind.removesuffix("{}"), "value", "2")
        field.type_name = entry.name
    elif re.search("[A-Z]", kind):
        field.type_name = kind.removesuffix("[]")
    else:
        field.type = _Field.Type.Value(f"TYPE_{kind.removesuffix('[]').upper()}")
    if choice:
        field.oneof_index = 0
        if not message.oneof_decl:
            message.oneof_decl.add(name=choice)


POOL = _pool("TensorProto")  # What clients are told.
# The same on the wire. Tensors stay serialized, for formats/tensor_proto.py, which looks at their sizes first.
_OWN_POOL = _pool("bytes")


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_OWN_POOL.FindMessageTypeByName(f"{PACKAGE}.{name}"))
