"""What every gRPC call passes through: the key, the limits, and its log line, count and trace.

gRPC hands over a message only when it is whole. So each method is registered as one that takes a
stream, which looks the same on the wire, and nothing is read until the call has been let in.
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
from convlet_service.errors import STATUS, UNEXPECTED, Refusal
from convlet_service.grpc.readers import Readers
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
_COPIES = 4  # of a message, for a moment, as gRPC hands it over
_LONGEST_DETAILS = 1000  # characters. Clients drop trailers of over 8 KiB


class Call(Request):
    def __init__(self, context: Context) -> None:
        self.context = context
        self._metadata = dict(context.invocation_metadata() or ())
        super().__init__(self.header("x-request-id"))

    def header(self, name: str) -> str:
        return str(self._metadata.get(name, ""))


Method: TypeAlias = Callable[[Call], Awaitable[bytes]]


class Gate:
    def __init__(self, service: Service) -> None:
        self._service, settings = service, service.settings
        self._key = settings.api_key and settings.api_key.get_secret_value()
        # Each photo that is arriving may turn out to be of the largest size. Other calls have
        # turns of their own, so that no upload holds them up.
        turns = max(2, settings.queue_bytes // (_COPIES * settings.max_body))
        self.uploads = Readers(turns, settings.queue_length)
        self.others = Readers(2, settings.max_connections)

    def has_key(self, call: Call) -> bool:
        offered = call.header("authorization").encode(errors="replace")
        return not self._key or access.has_key(offered, self._key)

    async def read(self, call: Call, readers: Readers | None = None) -> bytes:
        """The call's one message, counted against the budget. The call has shown the key."""
        settings = self._service.settings
        limit = min(settings.upload_timeout, settings.deadline)
        try:
            async with asyncio.timeout(limit), (readers or self.others).turn():
                message = await call.context.read()
        except TimeoutError:
            sentence = f"The message did not arrive within {limit:g} s."
            raise Refusal("upload_timeout", sentence) from None
        if not isinstance(message, bytes):
            # gRPC refuses one that is too large by itself, and does not tell us which it was.
            sentence = "The call ended without a message, or with one over CONVLET_MAX_BODY."
            raise Refusal("client_gone", sentence)
        self._service.budget.hold(call, len(message))
        return message

    def handler(self, path: str, method: Method, probe: bool = False) -> Any:
        """A `probe` needs no key, and is not logged."""
        service, counted = self._service, path.endswith("/ModelInfer")

        async def handle(_: object, context: Context) -> bytes:
            call = Call(context)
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
            except Refusal as refusal:
                call.refusal = Refusal(refusal.code, refusal.sentence)  # its frames hold the upload
            except asyncio.CancelledError:
                call.refusal = self._why_cancelled(context)
                raise
            except Exception:
                log.exception("A request failed.")
                call.refusal = Refusal("internal_error", UNEXPECTED)
            finally:
                if call.refusal:
                    service.budget.release(call)
                if not probe:
                    status = call.refusal.status if call.refusal else 200
                    client = unquote(context.peer()).partition(":")[2].rpartition(":")[0]
                    service.record(call, status, client.strip("[]"), "gRPC", path, counted)
            await refuse(call, call.refusal)

        return grpc.stream_unary_rpc_method_handler(handle)

    def _why_cancelled(self, context: Context) -> Refusal:
        # A client's own timer ends the call, a moment before ours would.
        if (left := context.time_remaining()) is not None and left < 0.05:
            return Refusal("deadline_exceeded", "The client's deadline passed.")
        return Refusal("client_gone", "The client left before its answer.")


async def refuse(call: Call, refusal: Refusal) -> NoReturn:
    """The trailers have the stable word that HTTP's errors have as `code`."""
    code = _CODES.get(STATUS[refusal.code], StatusCode.INTERNAL)
    trailers = (("x-request-id", call.id), ("convlet-code", refusal.code))
    await call.context.abort(code, refusal.sentence[:_LONGEST_DETAILS], trailers)
