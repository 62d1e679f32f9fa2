"""Convlet's exceptions. Bad input of any kind raises a `ConvletError`."""


class ConvletError(Exception):
    """Convlet rejected its input. The message says what was found and what to do about it."""


class NotDownloaded(ConvletError):
    """The model is not in the hub's cache, and downloading was not allowed."""


class DamagedPlan(ConvletError):
    """The plan is missing, corrupt or for another build. Preparing the model again fixes it."""
