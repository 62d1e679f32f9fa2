"""The errors that a client can get. Importable by workers, so it needs no web framework."""

import reprlib

from convlet.errors import ConvletError
from convlet.system.text import plain_number

_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxlevel = 80, 2

STATUS = {
    "bad_request": 400,
    "missing_image": 400,
    "model_required": 400,
    "no_labels": 400,
    "no_heat_map": 400,
    "unauthorized": 401,
    "not_found": 404,
    "unknown_model": 404,
    "method_not_allowed": 405,
    "upload_timeout": 408,
    "body_too_large": 413,
    "image_too_large": 413,
    "unsupported_encoding": 415,
    "unsupported_image": 415,
    "damaged_image": 422,
    "invalid_parameter": 422,
    "not_a_number": 422,
    "headers_too_large": 431,
    "client_gone": 499,  # nginx's number; it reaches only the log and the metrics
    "internal_error": 500,
    "worker_failed": 500,
    "not_ready": 503,
    "overloaded": 503,
    "deadline_exceeded": 504,
}
UNEXPECTED = "The server failed. Its log has the cause."


class RequestError(ConvletError):
    """An error that is sent to the client: a stable code for programs, and a message for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message, self.status = code, message, STATUS[code]

    def __str__(self) -> str:
        return self.message

    def body(self) -> dict[str, str]:
        return {"error": self.message, "code": self.code}


def quote(value: object) -> str:
    """A client's value, made safe and short enough to repeat in a message."""
    return _SHORT.repr(value)


def megabytes(size: int) -> str:
    return f"{plain_number(size / (1 << 20), 4)} MiB"
