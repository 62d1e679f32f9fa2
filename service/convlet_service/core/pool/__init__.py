"""The front's queue and its supervised workers."""
