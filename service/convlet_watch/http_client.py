"""Requests to cameras and to the server."""

import os
import ssl

import httpx2


def new_client() -> httpx2.AsyncClient:
    """A client without proxy or timeouts.

    Callers time each request as a whole, since a slow trickle of bytes would defeat a read timeout.
    """
    return httpx2.AsyncClient(timeout=None, trust_env=False)


def describe(error: BaseException) -> str:
    """Why a request failed. The error's own text is not used, since it may quote the address."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({cause.verify_message})"
        if isinstance(cause, ssl.SSLError):
            return "the TLS handshake failed"
        if isinstance(cause, OSError) and cause.errno:
            return (os.strerror(cause.errno) if cause.errno > 0 else str(cause.strerror)).lower()
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, TimeoutError):
        return "it takes too long"
    if isinstance(error, httpx2.ConnectError):
        return "it cannot be reached"
    return "its answer is cut off, or makes no sense"
