"""What Convlet raises. Anything that it refuses is a `ConvletError`."""


class ConvletError(Exception):
    """A refusal. The message says what was found and what to do about it."""


class NotDownloaded(ConvletError):
    """The model is not in the hub's cache, and downloading was not allowed."""


class DamagedPlan(ConvletError):
    """The file is missing, or not a whole plan for this machine. Preparing it again mends it."""
