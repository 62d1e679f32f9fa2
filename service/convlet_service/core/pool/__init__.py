"""The front end's queue and its supervised workers."""
