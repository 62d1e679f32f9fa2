"""The errors that are expected while watching. No message holds a password."""

from convlet.errors import ConvletError


class CameraError(ConvletError):
    """A camera gave no usable frame."""


class CameraTimeout(CameraError):
    """A camera gave no frame in time."""


class Unavailable(ConvletError):
    """A sensor cannot be read for now."""
