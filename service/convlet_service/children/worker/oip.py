"""The Open Inference Protocol's infer call.

It is parsed here and not in the front end, which a few megabytes of JSON numbers would stall.
gRPC's messages are converted to and from the JSON form, and protobuf is imported only for them.
"""

import base64
import json
import math
import struct
import zlib
from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple, TypeVar

import numpy as np

from convlet.backends.interface import TensorInfo
from convlet.graph.tensor import Array
from convlet.image import format_of
from convlet.runner import Runner
from convlet_service.children.worker.execution import Execution
from convlet_service.errors import RequestError, quote
from convlet_service.ipc.messages import Infer, InferReply, Respond, SplitBatch
from convlet_service.ipc.tensors import datatype, dims

T = TypeVar("T")
Object = dict[str, Any]
_KINDS = {
    dict: "an object",
    list: "an array",
    str: "a string",
    int: "an integer",
    bool: "a boolean",
}
_LENGTH = struct.Struct("<I")


class _RequestedOutput(NamedTuple):
    """One output that a request asks for."""

    output: int  # its place among the model's
    classes: int  # how many to name, or 0 for the tensor itself
    binary: bool


def infer(work: Execution, task: Infer, body: bytes) -> tuple[InferReply, bytes]:
    """Answers a request for one item. A batch is only split, so that all workers can share it."""
    prepared = work.runner.prepared
    if task.encoding == "protobuf":
        from convlet_service.children.worker.protobuf import read_request

        request, tail = read_request(work, body)
    elif body and not task.json_length:
        request, tail = _raw_request(work, body)
    else:
        request, tail = _parse(work, body, task.json_length), memoryview(body)[task.json_length :]
    id, wanted = _get(request, "id", str, ""), _requested_outputs(request, prepared.outputs)
    if any(each.classes for each in wanted) and not prepared.recipe.labels:
        raise RequestError("no_labels", prepared.recipe.no_labels)
    items, encoded = _inputs(work, _only(request, "inputs"), tail)
    work.reserve(len(items) * _answer_memory(prepared.outputs, wanted))
    chosen = [each.output for each in wanted]
    if len(items) == 1:
        outputs = work.run(item_input(work, encoded, items[0])).outputs
        return _response(
            work, [outputs[index][None] for index in chosen], id, wanted, task.encoding
        )
    split = SplitBatch(list(map(len, items)), encoded, chosen)
    return InferReply(*work.times(), 0, split), b"".join(
        [*items, json.dumps([id, wanted]).encode()]
    )


def item_input(work: Execution, encoded: bool, item: bytes) -> Array:
    if encoded:
        return work.read(work.admit(item))
    info = work.runner.prepared.input
    return np.frombuffer(item, info.dtype).reshape(info.shape)


def respond(work: Execution, task: Respond, payload: bytes) -> tuple[InferReply, bytes]:
    infos = work.runner.prepared.outputs
    item = np.dtype([(str(i), infos[i].dtype, infos[i].shape) for i in task.outputs])
    items = np.frombuffer(payload, item, task.items)
    id, fields = json.loads(payload[items.nbytes :])
    wanted = [_RequestedOutput(*each) for each in fields]
    work.reserve(task.items * _answer_memory(infos, wanted))
    return _response(work, [items[str(i)] for i in task.outputs], id, wanted, task.encoding)


def _response(
    work: Execution, batches: list[Array], id: str, wanted: list[_RequestedOutput], encoding: str
) -> tuple[InferReply, bytes]:
    prepared = work.runner.prepared
    response: Object = {"model_name": prepared.id, "model_version": prepared.version}
    if id:
        response["id"] = id
    outputs = [_output(work.runner, *pair) for pair in zip(batches, wanted, strict=True)]
    response["outputs"] = [tensor for tensor, _ in outputs]
    if encoding == "protobuf":
        from convlet_service.children.worker.protobuf import write_response

        return InferReply(*work.times(), 0), write_response(response, [data for _, data in outputs])
    head = json.dumps(response, separators=(",", ":")).encode()
    whole = b"".join([head, *(packed for _, packed in outputs)])
    if encoding:
        whole = zlib.compress(whole, 1, zlib.MAX_WBITS | (16 if encoding == "gzip" else 0))
    return InferReply(*work.times(), len(head) if any(each.binary for each in wanted) else 0), whole


def _raw_request(work: Execution, body: bytes) -> tuple[Object, memoryview]:
    """The request that a body without JSON stands for: one item, with binary scores."""
    work.reserve(3 * len(body))
    info = work.runner.prepared.input
    tensor: Object = {"name": info.name, "datatype": datatype(info), "shape": [1, *dims(info)]}
    if len(body) != (size := math.prod(info.shape) * np.dtype(info.dtype).itemsize):
        if not format_of(body):
            raise _bad(f"A raw request is an image or {size} bytes of input, not {len(body)}.")
        tensor |= {"datatype": "BYTES", "shape": [1]}
        body = _LENGTH.pack(len(body)) + body
    tensor["parameters"] = {"binary_data_size": len(body)}
    return {"inputs": [tensor], "parameters": {"binary_data_output": True}}, memoryview(body)


def _answer_memory(infos: Sequence[TensorInfo], wanted: list[_RequestedOutput]) -> int:
    """The bytes needed to build one item's response, whose values are Python objects at first."""
    total = 0
    for output, classes, binary in wanted:
        size = math.prod(infos[output].shape)
        total += size * (24 if binary or classes else 100) + min(classes, size + 1) * 250
    return total


def _bad(message: str) -> RequestError:
    return RequestError("bad_request", message)


def _parse(work: Execution, body: bytes, length: int) -> Object:
    values = sum(body.count(mark, 0, length) for mark in (b",", b"[", b"{", b":"))
    work.reserve(4 * len(body) + 100 * values)  # each becomes a Python object
    try:
        request = json.loads(body[:length])
    except (ValueError, RecursionError) as error:
        raise _bad(f"The request is not valid JSON: {error}.") from None
    if not isinstance(request, dict):
        raise _bad("The request must be a JSON object with 'inputs'.")
    return request


def _get(parent: Object, key: str, kind: type[T], default: T | None = None) -> T:
    value = default if parent.get(key) is None else parent[key]
    if type(value) is not kind:
        raise _bad(f"'{key}' must be {_KINDS[kind]}, not {quote(value)}.")
    return value


def _only(request: Object, key: str) -> Object:
    match _get(request, key, list):
        case [dict(tensor)]:
            return tensor
    raise _bad(f"'{key}' must hold exactly one tensor, as a JSON object.")


def _index_of(tensor: Object, infos: Sequence[TensorInfo], role: str) -> int:
    """The index of the named tensor among the model's inputs or outputs."""
    names = [info.name for info in infos]
    if (name := _get(tensor, "name", str)) not in names:
        has = f"{role} is" if len(names) == 1 else f"{role}s are"
        raise _bad(
            f"The model has no {role} {quote(name)}. Its {has} {', '.join(map(repr, names))}."
        )
    return names.index(name)


def _requested_outputs(request: Object, infos: Sequence[TensorInfo]) -> list[_RequestedOutput]:
    """A request that names no output gets the scores, which come first."""
    binary = _get(_get(request, "parameters", dict, {}), "binary_data_output", bool, False)
    wanted: list[_RequestedOutput] = []
    for output in _get(request, "outputs", list, []):
        if not isinstance(output, dict):
            raise _bad("Each of 'outputs' must be a JSON object.")
        place, parameters = _index_of(output, infos, "output"), _get(output, "parameters", dict, {})
        if any(each.output == place for each in wanted):
            raise _bad(f"The output {infos[place].name!r} is asked for twice.")
        if "shared_memory_region" in parameters:
            raise _bad("Shared memory is not supported. Ask for binary_data instead.")
        if (classes := _get(parameters, "classification", int, 0)) < 0:
            raise _bad(f"'classification' is {classes}, but it is a number of classes.")
        if classes and place:
            raise _bad(f"'classification' is for the scores, which are {infos[0].name!r}.")
        wanted.append(
            _RequestedOutput(place, classes, _get(parameters, "binary_data", bool, binary))
        )
    return wanted or [_RequestedOutput(0, 0, binary)]


def _inputs(work: Execution, tensor: Object, tail: memoryview) -> tuple[list[bytes], bool]:
    """The items of the batch, and whether they are image files."""
    shape = _get(tensor, "shape", list)
    if not all(type(size) is int and size > 0 for size in shape) or not 0 < len(shape) <= 8:
        raise _bad(f"'shape' must be a few positive integers, not {quote(shape)}.")
    size = _get(_get(tensor, "parameters", dict, {}), "binary_data_size", int, 0)
    if size != len(tail):
        raise _bad(f"'binary_data_size' is {size}, but {len(tail)} bytes follow the JSON.")
    encoded = _get(tensor, "datatype", str) == "BYTES"
    if (count := math.prod(shape) if encoded else shape[0]) > work.limits.max_batch:
        raise _bad(f"The batch is larger than the limit of {work.limits.max_batch}. Split it.")
    if not encoded:
        return [x.tobytes() for x in _numbers(work.runner.prepared.input, tensor, tail)], False
    photos = _split(tail, count) if tail else _unbase64(_flat(tensor))
    if len(photos) != count:
        raise _bad(f"The shape is {shape}, but the data holds {len(photos)} images.")
    for photo in photos:  # so that a batch that must fail does so before any of it has run
        work.probe(photo)
    return photos, True


def _numbers(info: TensorInfo, tensor: Object, tail: memoryview) -> Array:
    _index_of(tensor, [info], "input")
    kind, shape, dtype = tensor["datatype"], tensor["shape"], np.dtype(info.dtype)
    if kind != datatype(info):
        raise _bad(f"The input is {quote(kind)}, but the model takes {datatype(info)} or BYTES.")
    if shape[1:] != dims(info):
        raise _bad(f"The input's shape is {shape}, but the model takes {[-1, *dims(info)]}.")
    if tail and len(tail) != math.prod(shape) * dtype.itemsize:
        raise _bad(f"{len(tail)} bytes are not a {kind} tensor of shape {shape}.")
    values = np.frombuffer(tail, dtype) if tail else _cast(_flat(tensor), dtype)
    if values.size != math.prod(shape):
        raise _bad(f"The shape is {shape}, but the data holds {values.size} numbers.")
    if not np.isfinite(values).all():
        raise RequestError("not_a_number", "The input holds NaN or an infinite value.")
    return values.reshape(-1, *info.shape)


def _flat(tensor: Object) -> list[Any]:
    """Flattens the tensor's data. Nesting that contradicts the shape is an error."""
    data, shape = _get(tensor, "data", list), tensor["shape"]
    nesting = [len(data)]
    while data and all(type(item) is list for item in data):
        if len(lengths := set(map(len, data))) > 1:
            raise _bad("'data' is nested, but its rows have different lengths.")
        nesting += lengths
        data = [item for row in data for item in row]
    # Nesting may leave out an axis of length 1, or run neighbouring axes together.
    boundaries = {1, *accumulate(shape, mul)}
    if len(data) == math.prod(shape) and not boundaries.issuperset(accumulate(nesting, mul)):
        raise _bad(f"The shape is {shape}, but 'data' is nested as {quote(nesting)}.")
    return data


def _cast(data: list[Any], dtype: np.dtype[Any]) -> Array:
    if not set(map(type, data)) <= ({int, float} if dtype.kind == "f" else {int}):
        raise _bad(f"'data' holds something that is not a {dtype} number.")
    try:
        return np.array(data, dtype)
    except OverflowError:
        raise _bad(f"'data' holds a number outside the range of {dtype}.") from None


def _split(tail: memoryview, count: int) -> list[bytes]:
    photos: list[bytes] = []
    while len(tail) >= _LENGTH.size and len(photos) < count:
        if (end := _LENGTH.size + _LENGTH.unpack_from(tail)[0]) > len(tail):
            break
        photos.append(bytes(tail[_LENGTH.size : end]))
        tail = tail[end:]
    if tail:
        raise _bad(f"The binary data is not {count} images, each after its 4-byte length.")
    return photos


def _unbase64(data: list[Any]) -> list[bytes]:
    try:
        return [base64.b64decode(text) for text in data]
    except (TypeError, ValueError):
        raise _bad("In JSON, each element of a BYTES input is an image in base64.") from None


def _output(runner: Runner, batch: Array, wanted: _RequestedOutput) -> tuple[Object, bytes]:
    info, classes, binary = runner.prepared.outputs[wanted.output], wanted.classes, wanted.binary
    if not np.isfinite(batch).all():
        raise RequestError(
            "not_a_number", "The model's output is not finite. Check the input's range."
        )
    tensor: Object = {"name": info.name}
    if classes:
        data = [text for output in batch for text in _classes(runner, output, classes)]
        tensor |= {"datatype": "BYTES", "shape": [len(batch), len(data) // len(batch)]}
        packed = b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, data))
    else:
        tensor |= {"datatype": datatype(info), "shape": [len(batch), *dims(info)]}
        data, packed = [] if binary else batch.ravel().tolist(), batch.tobytes()
    if binary:
        return tensor | {"parameters": {"binary_data_size": len(packed)}}, packed
    return tensor | {"data": data}, b""


def _classes(runner: Runner, output: Array, count: int) -> list[str]:
    """Unlike /classify this keeps zero scores, since every row must have the same length."""
    labels, _ = runner.prepared.recipe.require()
    values = runner.probabilities(output)
    return [f"{values[i]:f}:{i}:{labels[i]}" for i in np.argsort(-values, kind="stable")[:count]]
