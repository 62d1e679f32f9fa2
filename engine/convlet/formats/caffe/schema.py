"""The messages of caffe.proto, made at import so that nothing needs protoc."""

from importlib import resources
from typing import Any

from convlet.system.protos import message_classes

_CLASSES = message_classes(resources.files(__package__).joinpath("caffe.proto").read_text())
Net, Weights = _CLASSES["Net"], _CLASSES["Weights"]


def enum_name(message: Any, field: str) -> str:
    enum = message.DESCRIPTOR.fields_by_name[field].enum_type
    return str(enum.values_by_number[getattr(message, field)].name)
