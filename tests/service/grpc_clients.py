"""Ways to ask the server over gRPC, with Triton's own messages."""

from contextlib import contextmanager

import grpc
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.service.clients import RED

OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


@contextmanager
def stub_for(server):
    with grpc.insecure_channel(server.grpc_address, OPTIONS) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        stub.channel = channel
        yield stub


def photos(*images, model="tiny"):
    """A request for the best class of each, in typed contents."""
    request = service_pb2.ModelInferRequest(model_name=model)
    images = images or [RED]
    tensor = request.inputs.add(name="image", datatype="BYTES", shape=[len(images)])
    tensor.contents.bytes_contents.extend(images)
    request.outputs.add(name="logits").parameters["classification"].int64_param = 1
    return request


def label(response):
    return response.raw_output_contents[0].rpartition(b":")[2].decode()


def refusal(call, *arguments, **options):
    """The status, Convlet's code and the message."""
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **options)
    error = raised.value
    code = dict(error.trailing_metadata() or ()).get("convlet-code")
    return error.code().name, code, error.details()
