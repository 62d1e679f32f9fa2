"""The arguments and options that several commands share.

A command that takes a model declares `preset: Preset = None`, and likewise `Labels`, `Weights`
and `Size`, and hands them on as `**model_options(preset, labels, weights, size)`.
"""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from convlet.errors import ConvletError

DEFAULT_MODEL = "resnet18"
MODEL_HELP = "A built-in id, a model folder, a model file or hf:owner/name[@revision]."

Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)]
Preset = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Preprocessing: torchvision, inception, caffe, unit or raw."),
]
Labels = Annotated[
    str | None,
    typer.Option(metavar="FILE", help='A file of class names, or "imagenet", or "index".'),
]
Weights = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Caffe or ncnn weights, if not named like the graph."),
]
Size = Annotated[
    str | None,
    typer.Option(metavar="HxW", help="The input size, where the model leaves it open."),
]
Device = Annotated[
    str | None,
    typer.Option(metavar="cpu|gpu", help="Default: the model folder's choice, or else cpu."),
]
Threads = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Threads for one image. Default: all usable cores."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def model_options(
    preset: str | None,
    labels: str | None,
    weights: Path | None,
    size: str | None,
    device: str | None = None,
) -> dict[str, Any]:
    """The keywords for `convlet.load`, `prepare.prepare` and `source.read`."""
    return {
        "preset": preset,
        "labels": labels,
        "weights": weights,
        "size": parse_size(size),
        "device": device,
    }


def parse_size(text: str | None) -> tuple[int, int] | None:
    """Takes "224", "240x320" or "240,320", with the height first."""
    if text is None:
        return None
    if match := re.fullmatch(r"\s*(\d{1,6})(?:\s*[x,\u00d7 ]\s*(\d{1,6}))?\s*", text.lower()):
        return int(match[1]), int(match[2] or match[1])
    raise ConvletError(f"--size is {text!r}. Give the height and the width, as in 224x224.")
