"""gRPC's inference messages, to and from the protocol's JSON form with binary tensors."""

import struct
from typing import Any

from convlet_service.children.worker.execution import Execution
from convlet_service.errors import RequestError
from convlet_service.ipc.schema import MESSAGES, parse

Object = dict[str, Any]
_NUMBERS = {"FP32": "fp32_contents", "UINT8": "uint_contents", "INT8": "int_contents"}


def read_request(work: Execution, body: bytes) -> tuple[Object, memoryview]:
    """The request in its JSON form, and the binary data that would follow that JSON."""
    work.reserve(4 * len(body))
    message = parse("InferRequest", body)
    if len(message.inputs) != 1 or len(message.raw_input_contents) > 1:
        raise RequestError("bad_request", "The request must hold exactly one input.")
    [given], raw = message.inputs, b"".join(message.raw_input_contents)
    tensor: Object = {"name": given.name, "datatype": given.datatype, "shape": given.shape[:9]}
    if "shared_memory_region" in _parameters(given):
        raise RequestError("bad_request", "Shared memory is not supported. Send the input itself.")
    if raw and given.contents.ByteSize():
        raise RequestError("bad_request", "The input has both contents and raw_input_contents.")
    if photos := given.contents.bytes_contents[: work.limits.max_batch + 1]:
        raw = b"".join(struct.pack("<I", len(photo)) + photo for photo in photos)
    if raw:
        tensor["parameters"] = {"binary_data_size": len(raw)}
    else:
        numbers = getattr(given.contents, _NUMBERS.get(given.datatype, ""), ())
        work.reserve(50 * len(numbers))  # each becomes a Python object
        tensor["data"] = list(numbers)
    most = len(work.runner.prepared.outputs) + 1  # enough to include a wrong one
    outputs = [{"name": o.name, "parameters": _parameters(o)} for o in message.outputs[:most]]
    request = {"id": message.id, "inputs": [tensor], "outputs": outputs}
    return request | {"parameters": {"binary_data_output": True}}, memoryview(raw)


def _parameters(tensor: Any) -> Object:
    """A value of zero is not on the wire. Over gRPC every output is binary."""
    values = {p.key: next((v for _, v in p.value.ListFields()), 0) for p in tensor.parameters[:99]}
    return {key: value for key, value in values.items() if key != "binary_data"}


def write_response(response: Object, contents: list[bytes]) -> bytes:
    outputs = [{k: v for k, v in each.items() if k != "parameters"} for each in response["outputs"]]
    fields = response | {"outputs": outputs, "raw_output_contents": contents}
    return bytes(MESSAGES["InferResponse"](**fields).SerializeToString())
