"""A checkpoint's tensors by name, from one safetensors file or several."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16
import numpy as np
from safetensors import SafetensorError, safe_open

from convlet.errors import ConvletError
from convlet.formats.checkpoint_files import shards
from convlet.graph import Array

WRAPPER = "timm_model."  # before each name, where transformers has saved a model of timm's


class Weights:
    """Opens a file only while it reads a tensor.

    Files are memory-mapped, so keeping one open would make the process hold each weight twice.
    """

    def __init__(self, path: Path) -> None:
        self._files: dict[str, tuple[Path, str]] = {}  # with the tensor's name there
        for shard in shards(path):
            with _opened(shard) as file:
                self._files |= {key.removeprefix(WRAPPER): (shard, key) for key in [*file.keys()]}
        self._known = {
            name.rsplit(".", parts)[0]
            for name in self._files
            for parts in range(name.count(".") + 1)
        }
        self.unused = {name for name in self._files if not name.endswith("num_batches_tracked")}

    def has(self, name: str) -> bool:
        """Whether there is such a tensor, or a module with tensors."""
        return name in self._known

    def skip(self, name: str) -> None:
        """Accounts for a tensor or a module that inference does not use."""
        self.unused -= {found for found in self.unused if f"{found}.".startswith(f"{name}.")}

    def read(self, name: str, rank: int) -> Array:
        if name not in self._files:
            raise ConvletError(f"there is no tensor {name!r}, which config.json's model needs")
        shard, key = self._files[name]
        with _opened(shard) as file:
            stored = file.get_slice(key)
            dtype, shape = stored.get_dtype(), stored.get_shape()
            if dtype not in ("F16", "BF16", "F32", "F64") or len(shape) != rank:
                raise ConvletError(
                    f"{name!r} is {dtype} of shape {shape}, "
                    f"where floats on {rank} axes are expected"
                )
            self.unused.discard(name)
            return np.asarray(file.get_tensor(key), np.float32)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise ConvletError(
            f"{path.name} is not a whole safetensors file ({error}). Download it again or, if it "
            "is a Git LFS pointer, run `git lfs pull`."
        ) from None
