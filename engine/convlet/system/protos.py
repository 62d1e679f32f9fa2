"""Message classes from the text of a .proto file, so that nothing needs protoc.

It supports only what Convlet's own files use: flat messages, enums within them, and `default`.
"""

from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)

from convlet.system import cache

if TYPE_CHECKING:
    from proto_schema_parser import ast

_REVISION = 1  # part of the cache key: increase it when a change here alters the descriptors


def message_classes(text: str) -> dict[str, Any]:
    """The classes by name. The parser is slow to import and to run, so its result is cached."""
    key = cache.digest("proto", _REVISION, text)
    if not (described := cache.recall(key)):
        cache.remember(key, described := _file(text).SerializeToString().hex())
    file = FileDescriptorProto.FromString(bytes.fromhex(described))
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def _file(text: str) -> FileDescriptorProto:
    from proto_schema_parser import ast
    from proto_schema_parser.parser import Parser

    parsed = Parser().parse(text)
    file = FileDescriptorProto(name="convlet.proto", syntax=parsed.syntax or "proto2")
    for source in (item for item in parsed.file_elements if isinstance(item, ast.Message)):
        message: DescriptorProto = file.message_type.add(name=source.name)
        for item in source.elements:
            if isinstance(item, ast.Field):
                message.field.append(_field(item))
            elif isinstance(item, ast.Enum):
                enum = message.enum_type.add(name=item.name)
                for member in item.elements:
                    if isinstance(member, ast.EnumValue):
                        enum.value.add(name=member.name, number=member.number)
    return file


def _field(source: "ast.Field") -> FieldDescriptorProto:
    from proto_schema_parser import ast

    field = FieldDescriptorProto(name=source.name, number=source.number)
    repeated = source.cardinality == ast.FieldCardinality.REPEATED
    field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
    if source.type.islower():
        field.type = field.Type.Value(f"TYPE_{source.type.upper()}")
    else:
        field.type_name = source.type
    for option in source.options:
        value = option.value
        text = value.name if isinstance(value, ast.Identifier) else str(value).lower()
        field.default_value = text
    return field
