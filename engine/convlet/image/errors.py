"""The errors for a photo that cannot be used."""

from convlet.errors import ConvletError


class UnsupportedImage(ConvletError):
    """Not an image, or not in a format that Convlet decodes."""


class DamagedImage(ConvletError):
    """Empty, cut off or corrupt."""


class ImageTooLarge(ConvletError):
    """More pixels than the limit allows."""
