"""The gRPC server, with the bounds that it lacks by default."""

import grpc

from convlet.errors import ConvletError
from convlet_service.core.service import Service
from convlet_service.grpc import health, inference
from convlet_service.grpc.call import Gate
from convlet_service.logs import fields, log
from convlet_service.settings import Settings

_MOST_CONNECTIONS = 512
_MOST_PENDING = 512  # calls that have arrived and have not yet been looked at
_WINDOW = 64 * 1024  # bytes of a call that can arrive before it has been admitted


def _options(settings: Settings) -> dict[str, int]:
    return {
        "grpc.so_reuseport": 0,  # or a second server would silently share the port
        "grpc.max_receive_message_length": min(settings.max_body, 2**31 - 1),
        "grpc.max_allowed_incoming_connections": min(settings.max_connections, _MOST_CONNECTIONS),
        "grpc.max_concurrent_streams": 256,
        "grpc.server.max_pending_requests": _MOST_PENDING,
        "grpc.server.max_pending_requests_hard_limit": _MOST_PENDING,
        "grpc.http2.bdp_probe": 0,  # which would widen the window to megabytes
        "grpc.http2.lookahead_bytes": _WINDOW,
        "grpc.server_handshake_timeout_ms": 10_000,
        "grpc.max_connection_idle_ms": 75_000,
        "grpc.enable_channelz": 0,
    }


async def start(service: Service) -> grpc.aio.Server:
    settings, gate = service.settings, Gate(service)
    server = grpc.aio.server(
        handlers=[
            grpc.method_handlers_generic_handler(module.SERVICE, module.handlers(service, gate))
            for module in (inference, health)
        ],
        options=list(_options(settings).items()),
    )
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    address = f"{host}:{settings.grpc_port}"
    try:
        if cert := settings.tls_cert:
            pair = (settings.tls_key or cert).read_bytes(), cert.read_bytes()
            port = server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise ConvletError(f"cannot listen on {address} for gRPC. Choose another port.") from None
    await server.start()
    log.info(f"Listening for gRPC on {host}:{port}", extra=fields(grpc_port=port))
    return server
