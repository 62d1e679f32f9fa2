"""A state dict as a model: its architecture, its library's preprocessing, and what is guessed."""

from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from convlet.errors import ConvletError
from convlet.formats.hub.config import input_shape
from convlet.formats.hub.metadata import describe
from convlet.graph import Metadata
from convlet.loading.options import LoadOptions
from convlet.tools.export import architectures, state_dicts
from convlet.tools.export.pytorch import Original, quietly, with_timms_transform
from convlet.tools.export.state_dicts import Checkpoint

_MANUAL_EXPORT = (
    "A model with layers of its own needs its code: load it in PyTorch, and add the file from "
    'torch.onnx.export(model.eval(), (torch.zeros(1, 3, 224, 224),), "model.onnx")'
)


def load(
    path: Path, architecture: str | None, options: LoadOptions
) -> tuple[Original, Metadata, list[str]]:
    with quietly(f"load {path}"):
        checkpoint = state_dicts.read(path)
        name, *others = (
            [_as_named(path, checkpoint, architecture)]
            if architecture
            else _found(path, checkpoint)
        )
        model, config = architectures.build(name, checkpoint.tensors)
    metadata = describe(path.parent, config, None, options.size)
    shape = (1, input_shape(config)[0], *(metadata.size or ()))
    guesses = [] if architecture else [f"Its keys and shapes are those of {name}."]
    if others:
        guesses[0] += f" They also fit {', '.join(others)}, which --arch chooses."
    if not (options.preset or options.resize):
        guesses.append(
            "A state dict holds no preprocessing, so that is a guess: what its library uses for "
            "ImageNet. If it was trained on whole photos, as with Resize((224, 224)), add it with "
            "--resize stretch. --size, --mean and --std set the rest."
        )
    original = with_timms_transform(model, config, shape, has_head=True)
    return original, replace(metadata, labels=checkpoint.labels), guesses


def _as_named(path: Path, checkpoint: Checkpoint, architecture: str) -> str:
    if not (names := architectures.named(architecture)):
        close = get_close_matches(architecture, architectures.NAMES, 3)
        advice = f"Did you mean {' or '.join(close)}?" if close else "Leave it out to search."
        raise ConvletError(f"neither torchvision nor timm has {architecture!r}. {advice}")
    differences = {name: architectures.mismatch(name, checkpoint.tensors) for name in names}
    for name in (name for name in names if not differences[name]):
        return name
    raise ConvletError(
        f"{path} does not fit: {differences[names[0]]}. Leave out --arch to search. "
        f"{_MANUAL_EXPORT}"
    )


def _found(path: Path, checkpoint: Checkpoint) -> list[str]:
    """The architecture to take, and then any others that fit."""
    recorded = architectures.named(checkpoint.architecture or "")
    names = [name for name in recorded if not architectures.mismatch(name, checkpoint.tensors)]
    if not (names := names or architectures.fitting(checkpoint.tensors)):
        raise ConvletError(f"{path} fits no classifier of torchvision or timm. {_MANUAL_EXPORT}")
    # timm has variants of torchvision's ResNets and others, but they are far rarer than those.
    if len(names) > 1 and sum(name.startswith("torchvision/") for name in names) != 1:
        raise ConvletError(
            f"{path} fits {len(names)} architectures, which may compute differently: "
            f"{', '.join(names)}. Choose one with --arch."
        )
    return names
