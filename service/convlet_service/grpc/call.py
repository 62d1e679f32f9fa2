"""What every gRPC call passes through: the key check, the limits, logging, metrics and tracing.

gRPC delivers a message only when all of it has arrived. So each method is registered as taking a
stream, which looks the same on the wire, and nothing is read until the call has been admitted.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeAlias
from urllib.parse import unquote

import grpc
from grpc import StatusCode

from convlet_service.core import access
from convlet_service.core.request import Request
from convlet_service.core.service import Service
from convlet_service.errors import STATUS, UNEXPECTED, RequestError
from convlet_service.grpc.readers import ReadLimiter
from convlet_service.logs import log

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

_CODES = {  # by HTTP's status
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    404: StatusCode.NOT_FOUND,
    408: StatusCode.DEADLINE_EXCEEDED,
    413: StatusCode.RESOURCE_EXHAUSTED,
    415: StatusCode.INVALID_ARGUMENT,
    422: StatusCode.INVALID_ARGUMENT,
    499: StatusCode.CANCELLED,
    503: StatusCode.UNAVAILABLE,
    504: StatusCode.DEADLINE_EXCEEDED,
}
_COPIES = 4  # gRPC briefly holds this many copies of a message as it delivers it
_LONGEST_DETAILS = 1000  # characters. Clients drop trailers of over 8 KiB


class GrpcCall(Request):
    def __init__(self, context: Context) -> None:
        self.context = context
        self._metadata = dict(context.invocation_metadata() or ())
        super().__init__(self.header("x-request-id"))

    def header(self, name: str) -> str:
        return str(self._metadata.get(name, ""))


Method: TypeAlias = Callable[[GrpcCall], Awaitable[bytes]]


class Gate:
    """Admits calls: it checks their key, and limits how many messages are read at once."""

    def __init__(self, service: Service) -> None:
        self._service, settings = service, service.settings
        self._key = settings.api_key and settings.api_key.get_secret_value()
        # Any upload may turn out to be of the maximum size. Other calls have a limiter of their
        # own, so that uploads cannot hold them up.
        turns = max(2, settings.queue_bytes // (_COPIES * settings.max_body))
        self.uploads = ReadLimiter(turns, settings.queue_length)
        self.others = ReadLimiter(2, settings.max_connections)

    def has_key(self, call: GrpcCall) -> bool:
        offered = call.header("authorization").encode(errors="replace")
        return not self._key or access.has_key(offered, self._key)

    async def read(self, call: GrpcCall, readers: ReadLimiter | None = None) -> bytes:
        """Reads the call's one message and counts it against the budget. Check the key first."""
        settings = self._service.settings
        limit = min(settings.upload_timeout, settings.deadline)
        try:
            async with asyncio.timeout(limit), (readers or self.others).turn():
                data = await call.context.read()
        except TimeoutError:
            message = f"The message did not arrive within {limit:g} s."
            raise RequestError("upload_timeout", message) from None
        if not isinstance(data, bytes):
            # gRPC refuses one that is too large by itself, and does not tell us which it was.
            message = "The call ended without a message, or with one over CONVLET_MAX_BODY."
            raise RequestError("client_gone", message)
        self._service.budget.hold(call, len(data))
        return data

    def handler(self, path: str, method: Method, probe: bool = False) -> Any:
        """Wraps a method as a gRPC handler. A `probe` needs no key, and is not logged."""
        service, counted = self._service, path.endswith("/ModelInfer")

        async def handle(_: object, context: Context) -> bytes:
            call = GrpcCall(context)
            if counted and service.tracer:
                call.trace = service.tracer.begin(call.header)
            # An answer counts against the budget until it has been sent.
            context.add_done_callback(lambda _: service.budget.release(call))  # type: ignore[arg-type]
            try:
                if not (probe or self.has_key(call)):
                    raise access.unauthorized()
                answer = await method(call)
                context.set_trailing_metadata((("x-request-id", call.id),))
                return answer
            except RequestError as error:
                call.error = RequestError(error.code, error.message)  # drops the traceback
            except asyncio.CancelledError:
                call.error = self._why_cancelled(context)
                raise
            except Exception:
                log.exception("A request failed.")
                call.error = RequestError("internal_error", UNEXPECTED)
            finally:
                if call.error:
                    service.budget.release(call)
                if not probe:
                    status = call.error.status if call.error else 200
                    client = unquote(context.peer()).partition(":")[2].rpartition(":")[0]
                    service.record(call, status, client.strip("[]"), "gRPC", path, counted)
            await abort(call, call.error)

        return grpc.stream_unary_rpc_method_handler(handle)

    def _why_cancelled(self, context: Context) -> RequestError:
        # A client's own timer ends the call, a moment before ours would.
        if (left := context.time_remaining()) is not None and left < 0.05:
            return RequestError("deadline_exceeded", "The client's deadline passed.")
        return RequestError("client_gone", "The client left before its answer.")


async def abort(call: GrpcCall, error: RequestError) -> NoReturn:
    """Ends a call with an error. The trailer `convlet-code` has the same code as over HTTP."""
    code = _CODES.get(STATUS[error.code], StatusCode.INTERNAL)
    trailers = (("x-request-id", call.id), ("convlet-code", error.code))
    await call.context.abort(code, error.message[:_LONGEST_DETAILS], trailers)
