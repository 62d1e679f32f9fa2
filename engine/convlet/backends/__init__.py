"""A Graph in, a plan out, and the running of that plan, for each kind of device."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convlet.backends.protocol import Backend

DEVICES = ("cpu", "gpu")  # each is a package here, with a module `backend`


def for_device(device: str) -> "Backend":
    """Imports the back end, so that no process pays for one that it does not use."""
    backend: Backend = import_module(f"{__name__}.{device}.backend").BACKEND
    return backend
