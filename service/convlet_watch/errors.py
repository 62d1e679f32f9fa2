"""What goes wrong in the ordinary course of watching. No message holds a password."""

from convlet.errors import ConvletError


class CameraError(ConvletError):
    """A camera gave no usable frame."""


class CameraTimeout(CameraError):
    """A camera was waited for in vain."""


class Unavailable(ConvletError):
    """A sensor cannot be read for now."""
