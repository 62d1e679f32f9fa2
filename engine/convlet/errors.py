"""The one exception that Convlet raises for anything it refuses."""


class ConvletError(Exception):
    """A refusal. The message says what was found and what to do about it."""
