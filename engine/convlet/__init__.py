"""Convlet's engine. What this module exports is public; everything else is internal."""

from convlet.errors import ConvletError

__all__ = ["ConvletError"]
