"""The messages of caffe.proto, made at import so that nothing needs protoc."""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from proto_schema_parser import ast
from proto_schema_parser.parser import Parser

_Field = descriptor_pb2.FieldDescriptorProto


def _field(source: ast.Field) -> _Field:
    field = _Field(name=source.name, number=source.number)
    repeated = source.cardinality == ast.FieldCardinality.REPEATED
    field.label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
    if source.type.islower():
        field.type = _Field.Type.Value(f"TYPE_{source.type.upper()}")
    else:
        field.type_name = source.type
    for option in source.options:  # only ever `default`
        value = option.value
        text = value.name if isinstance(value, ast.Identifier) else str(value).lower()
        field.default_value = text
    return field


def _message(source: ast.Message) -> descriptor_pb2.DescriptorProto:
    message = descriptor_pb2.DescriptorProto(name=source.name)
    for item in source.elements:
        if isinstance(item, ast.Field):
            message.field.append(_field(item))
        elif isinstance(item, ast.Enum):
            enum = message.enum_type.add(name=item.name)
            for member in item.elements:
                if isinstance(member, ast.EnumValue):
                    enum.value.add(name=member.name, number=member.number)
    return message


def _classes() -> dict[str, Any]:
    parsed = Parser().parse(resources.files(__package__).joinpath("caffe.proto").read_text())
    messages = [_message(item) for item in parsed.file_elements if isinstance(item, ast.Message)]
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", message_type=messages)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _classes()
Net, Weights = _CLASSES["Net"], _CLASSES["Weights"]


def enum_name(message: Any, field: str) -> str:
    enum = message.DESCRIPTOR.fields_by_name[field].enum_type
    return str(enum.values_by_number[getattr(message, field)].name)
