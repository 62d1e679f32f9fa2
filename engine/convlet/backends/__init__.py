"""The back ends, one for each kind of device. Each compiles a Graph to a plan, and runs plans."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convlet.backends.protocol import Backend

DEVICES = ("cpu", "gpu")  # each is a package here, with a module `backend`


def for_device(device: str) -> "Backend":
    """A device's back end. It is imported only now, so that unused ones cost nothing."""
    backend: Backend = import_module(f"{__name__}.{device}.backend").BACKEND
    return backend
