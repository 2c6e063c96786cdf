"""The fields of TensorFlow Serving's `PredictionLog` that name a signature or its tensors.

Protobuf keeps the fields that are not declared here, and writes them back.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

# A list stands for a repeated field. On the wire, a map is a repeated pair.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "ModelSpec": {"name": (1, "string"), "signature_name": (3, "string")},
    "Feed": {"name": (1, "string"), "tensor": (2, "bytes")},
    "Examples": {"examples": (1, ["bytes"]), "context": (2, "bytes")},
    "Input": {"plain": (1, "Examples"), "with_context": (2, "Examples")},
    "Task": {"model_spec": (1, "ModelSpec")},
    "Predict": {"model_spec": (1, "ModelSpec"), "feeds": (2, ["Feed"]), "fetches": (3, ["string"])},
    "Infer": {"model_spec": (1, "ModelSpec"), "input": (2, "Input")},
    "MultiInfer": {"tasks": (1, ["Task"]), "input": (2, "Input")},
    "SessionRun": {
        "model_spec": (1, "ModelSpec"),
        "feeds": (2, ["Feed"]),
        "fetches": (3, ["string"]),
        "targets": (4, ["string"]),
        "names_are_keys": (6, "bool"),
    },
    **{
        f"{kind}Log": {"requests": (1, [kind]), "responses": (2, ["bytes"])}
        for kind in ("Predict", "Infer", "MultiInfer", "SessionRun")
    },
    "PredictionLog": {
        "classify": (2, "InferLog"),
        "regress": (3, "InferLog"),
        "multi_inference": (4, "MultiInferLog"),
        "session_run": (5, "SessionRunLog"),
        "predict": (6, "PredictLog"),
        "predict_streamed": (7, "PredictLog"),
    },
}


def _prediction_log() -> Any:
    file = FileDescriptorProto(name="serving_logs.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name, number=number, label="LABEL_OPTIONAL")
            if isinstance(kind, list):
                field.label, kind = FieldDescriptorProto.LABEL_REPEATED, kind[0]
            if kind in _MESSAGES:
                field.type, field.type_name = FieldDescriptorProto.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("PredictionLog"))


PredictionLog = _prediction_log()
