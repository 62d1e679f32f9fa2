"""The files of a checkpoint in the hub's form. Listing them imports no parser."""

import json
from pathlib import Path

from convlet.errors import ConvletError
from convlet.system.text import read_text

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"  # stands for the weights, where they come in shards


def is_checkpoint(path: Path) -> bool:
    return path.name.endswith((".safetensors", ".safetensors.index.json"))


def pickled_weights_in(folder: Path) -> Path | None:
    """Those of a checkpoint from before safetensors, which only PyTorch reads."""
    weights = folder / "pytorch_model.bin"
    return weights if weights.is_file() and (folder / CONFIG).is_file() else None


def weights_in(folder: Path) -> Path | None:
    """The weights or their index, unless the folder has none or leaves a choice."""
    found = [*folder.glob(WEIGHTS)] or [*folder.glob(INDEX)] or [*folder.glob("*.safetensors")]
    return found[0] if len(found) == 1 else None


def shards(weights: Path) -> list[Path]:
    """The safetensors files that an index names, or else the one file itself."""
    if weights.suffix != ".json":
        return [weights]
    try:
        names = sorted(set(json.loads(read_text(weights))["weight_map"].values()))
        beside = all(name.endswith(".safetensors") and not {"/", "\0"} & {*name} for name in names)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        beside = False
    if not (beside and names):
        raise ConvletError(f"{weights} is not an index of safetensors files that lie beside it")
    return [weights.with_name(name) for name in names]


def files(weights: Path) -> list[Path]:
    """Every file that the model is made from, starting with `weights`."""
    preprocessor = filter(Path.exists, [weights.with_name(PREPROCESSOR)])
    return [*dict.fromkeys([weights, *shards(weights)]), weights.with_name(CONFIG), *preprocessor]
