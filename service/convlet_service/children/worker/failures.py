"""Turns an exception in a worker into an error code and a message for the front end."""

import traceback

from convlet.errors import ConvletError
from convlet.image import BadFrame, BadRegion, DamagedImage, ImageTooLarge, UnsupportedImage
from convlet_service.errors import RequestError
from convlet_service.ipc.messages import Failed

_CODES: dict[type[Exception], str] = {
    BadFrame: "invalid_parameter",
    BadRegion: "invalid_parameter",
    DamagedImage: "damaged_image",
    ImageTooLarge: "image_too_large",
    UnsupportedImage: "unsupported_image",
}


def message_of(error: Exception) -> str:
    return str(error).encode(errors="replace").decode()


def failed(error: Exception) -> Failed:
    match error:
        case RequestError():
            return Failed(error.code, message_of(error))
        case ConvletError():
            return Failed(_CODES.get(type(error), "internal_error"), message_of(error))
    traceback.print_exception(error)
    return Failed("internal_error", f"The worker failed with {error!r:.200}.")
