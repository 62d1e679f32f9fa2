"""Convlet's engine. What this module exports is public; everything else is internal."""

from importlib import import_module
from typing import TYPE_CHECKING

from convlet.errors import ConvletError
from convlet.system.numpy_baseline import check_numpy_can_run

__all__ = ["ConvletError", "Model", "Prediction", "load", "ops"]

if TYPE_CHECKING:
    from convlet import ops
    from convlet.model import Model, load
    from convlet.scores import Prediction
else:

    def __getattr__(name: str) -> object:
        """Imports on first use, so that the command line can answer --help without NumPy."""
        if name not in __all__:
            raise AttributeError(f"module 'convlet' has no attribute {name!r}")
        check_numpy_can_run()
        if name == "ops":
            return import_module("convlet.ops")
        if name == "Prediction":
            return import_module("convlet.scores").Prediction
        return getattr(import_module("convlet.model"), name)

    def __dir__() -> list[str]:
        return __all__
