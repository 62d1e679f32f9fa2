"""The messages of inference.proto, for the front end's gRPC server and for the workers."""

from importlib import resources
from typing import Any

from google.protobuf.message import DecodeError

from convlet.system.protos import message_classes
from convlet_service.errors import RequestError

MESSAGES = message_classes((resources.files(__package__) / "inference.proto").read_text("utf-8"))


def parse(kind: str, data: bytes) -> Any:
    try:
        return MESSAGES[kind].FromString(data)
    except DecodeError:
        raise RequestError("bad_request", "The message is not the protocol's request.") from None
