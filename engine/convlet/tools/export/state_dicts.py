"""The tensors in a file from torch.save, which PyTorch's `weights_only` loader reads."""

import argparse
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PosixPath
from typing import Any, TypeAlias

import numpy as np
import torch  # type: ignore[import-not-found, unused-ignore]

from convlet.errors import ConvletError
from convlet.formats import class_names

Tensors: TypeAlias = dict[str, Any]

# Where training scripts keep the weights and the class names, the likeliest first.
_WEIGHTS_KEYS = ("state_dict", "model_state_dict", "model", "net", "network")
_LABEL_KEYS = ("class_to_idx", "idx_to_class", "classes", "class_names", "labels")
# Counters, auxiliary heads, and the losses that Lightning keeps beside a model.
_UNUSED = re.compile(r"(^|\.)(num_batches_tracked$|(AuxLogits|aux[12]|criterion|loss(_\w+)?)\.)")


@dataclass(frozen=True)
class Checkpoint:
    tensors: Tensors
    labels: tuple[str, ...] | None
    architecture: str | None  # as timm's and torchvision's training scripts record it


def read(path: Path) -> Checkpoint:
    content = load(path)
    if not isinstance(content, dict):
        raise ConvletError(f"{path} holds a {type(content).__name__}, and no state dict")
    arguments = content.get("args")
    name = content.get("arch") or getattr(arguments, "model", None)
    tensors = {k: t for k, t in _weights(path, content).items() if not _UNUSED.search(k)}
    return Checkpoint(
        _unwrapped(tensors), _labels(content), name if isinstance(name, str) else None
    )


def load(path: Path) -> Any:
    """Loads only tensors and plain data, such as a script's arguments and its best accuracy."""
    if torch.__version__ < "2.6":
        raise ConvletError("before PyTorch 2.6, loading weights can run code. Upgrade PyTorch.")
    scalar = np.float64().__reduce__()[0]
    dtypes = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    plain = [argparse.Namespace, PosixPath, np.dtype, *dtypes, scalar]
    with torch.serialization.safe_globals([*plain, (scalar, "numpy.core.multiarray.scalar")]):
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            if not (found := re.search(r"GLOBAL ([\w.]+)", str(error))):
                raise
            raise ConvletError(
                f"{path} holds a pickled {found[1]}, which Convlet never opens. Load it in "
                "PyTorch, and add the file from torch.save(model.state_dict(), path)"
            ) from None


def _weights(path: Path, content: dict[Any, Any]) -> Tensors:
    if _is_state_dict(content):
        return content
    found = [key for key, value in content.items() if _is_state_dict(value)]
    chosen = [key for key in _WEIGHTS_KEYS if key in found][:1] or found
    if len(chosen) != 1:
        keys = ", ".join(map(repr, chosen or content))
        raise ConvletError(
            f"{path} has {len(chosen) or 'no'} state dicts among {keys:.200}. "
            "Add the file from torch.save(model.state_dict(), path)"
        )
    return dict(content[chosen[0]])


def _is_state_dict(value: Any) -> bool:
    pairs = value.items() if isinstance(value, dict) else ()
    return len(pairs) > 1 and all(isinstance(k, str) and torch.is_tensor(t) for k, t in pairs)


def _unwrapped(tensors: Tensors) -> Tensors:
    """Without the prefixes of wrappers: "module.", "_orig_mod.", or a class of the user's own."""
    while len({key.partition(".")[0] for key in tensors}) == 1 < len(tensors):
        tensors = {key.partition(".")[2]: tensor for key, tensor in tensors.items()}
    return tensors


def _labels(content: dict[Any, Any]) -> tuple[str, ...] | None:
    for names in map(content.get, _LABEL_KEYS):
        with suppress(ConvletError):
            if isinstance(names, dict):
                return class_names.from_json({str(key): name for key, name in names.items()})
            if isinstance(names, list | tuple):
                return class_names.from_json(list(names))
    return None
