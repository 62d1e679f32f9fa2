"""Every choice that can be made when a model is loaded, each declared once.

A field of `LoadOptions` is also a flag of every command that takes a model, a `CONVLET_*`
variable of the server and a key of model.toml. This module imports no NumPy, for `--help`'s sake.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from convlet.backends import DEVICES
from convlet.errors import ConvletError
from convlet.image import Box
from convlet.image.preprocess import Resize
from convlet.loading.rules import (
    Rule,
    is_box,
    is_frame,
    is_name,
    is_resize,
    is_size,
    is_word,
    one_of,
    per_channel,
)

DEFAULT_MODEL = "resnet18"
LABEL_KEYWORDS = ("imagenet", "index")
_SIZE = Rule(is_size, "[height, width], each from 1 to 16384")

# Without a `resize`, the short side goes to size / 0.875 and the centre is cropped.
PRESETS: dict[str, dict[str, Any]] = {
    "torchvision": {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)},
    "inception": {"mean": 127.5, "std": 127.5},
    "caffe": {"channels": "bgr", "mean": (104, 117, 123), "std": 1},
    "unit": {"resize": "stretch", "mean": 0, "std": 255},
    "raw": {"resize": "stretch", "mean": 0, "std": 1},
    "ultralytics": {"resize": "fill", "mean": 0, "std": 255},
    "teachable": {"resize": "fill", "mean": 127.5, "std": 127.5},
}


@dataclass(frozen=True)
class Option:
    """The help, validation and scope of one field of `LoadOptions`."""

    metavar: str
    help: str
    rule: Rule
    parse: Callable[[str], Any] = str  # from the text of a flag or a variable
    preprocess: bool = False  # in model.toml, it stands under [preprocess]
    file: bool = False  # it names a file, unless it is one of the `keywords`
    keywords: tuple[str, ...] = ()
    every_model: bool = False  # a server applies it to the models of a watched folder too


def parse_size(text: str) -> tuple[int, int]:
    """Takes "224", "240x320" or "240,320", with the height first."""
    if match := re.fullmatch(r"\s*(\d{1,6})(?:\s*[x,\u00d7 ]\s*(\d{1,6}))?\s*", text.lower()):
        return int(match[1]), int(match[2] or match[1])
    raise ConvletError(f"--size is {text!r}. Give the height and the width, as in 224x224.")


def parse_pair(text: str) -> int | tuple[int, int] | str:
    """Parses one number or two. Any other text is returned as it is, for the rule to check."""
    if match := re.fullmatch(r"\s*([0-9]{1,6})(?:\s*[x,\u00d7]\s*([0-9]{1,6}))?\s*", text.lower()):
        return (int(match[1]), int(match[2])) if match[2] else int(match[1])
    return text


def parse_numbers(text: str) -> tuple[float, ...] | str:
    try:
        return tuple(map(float, text.strip("[]() ").replace(",", " ").split()))
    except ValueError:
        return text


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """Validated on construction. None leaves a choice to the model's folder or metadata."""

    preset: Annotated[
        str | None,
        Option("NAME", f"Preprocessing: {', '.join(PRESETS)}.", one_of(*PRESETS), preprocess=True),
    ] = None
    labels: Annotated[
        str | os.PathLike[str] | None,
        Option(
            "FILE",
            'A file of class names, or "imagenet", or "index".',
            Rule(is_name, 'a file name, "imagenet" or "index"'),
            file=True,
            keywords=LABEL_KEYWORDS,
        ),
    ] = None
    weights: Annotated[
        str | os.PathLike[str] | None,
        Option(
            "FILE",
            "Caffe or ncnn weights, if not named like the graph.",
            Rule(is_name, "a file name"),
            file=True,
        ),
    ] = None
    size: Annotated[
        tuple[int, int] | None,
        Option(
            "HxW",
            "The input size, where the model leaves it open.",
            _SIZE,
            parse_size,
            preprocess=True,
        ),
    ] = None
    resize: Annotated[
        Resize | None,
        Option(
            "RULE",
            "stretch, fill, pad, or the short side in pixels before a centre crop.",
            Rule(is_resize, 'a number of pixels, [height, width], "stretch", "fill" or "pad"'),
            parse_pair,
            preprocess=True,
        ),
    ] = None
    squash: Annotated[
        tuple[int, int] | None,
        Option(
            "HxW",
            "The size that stretch goes to, before a centre crop.",
            _SIZE,
            parse_pair,
            preprocess=True,
        ),
    ] = None
    interpolation: Annotated[
        str | None,
        Option(
            "bilinear|bicubic",
            "The filter that resizes. Default: bilinear.",
            one_of("bilinear", "bicubic"),
            preprocess=True,
        ),
    ] = None
    channels: Annotated[
        str | None,
        Option(
            "rgb|bgr|gray",
            "The order of the model's channels.",
            one_of("rgb", "bgr", "gray"),
            preprocess=True,
        ),
    ] = None
    mean: Annotated[
        float | Sequence[float] | None,
        Option(
            "N[,N,N]",
            "Subtracted from pixels of 0 to 255, in the model's channel order.",
            per_channel(-1e30, "a number"),
            parse_numbers,
            preprocess=True,
        ),
    ] = None
    std: Annotated[
        float | Sequence[float] | None,
        Option(
            "N[,N,N]",
            "What pixels are then divided by.",
            per_channel(0, "a positive number"),
            parse_numbers,
            preprocess=True,
        ),
    ] = None
    reduced_decode: Annotated[
        bool | None,
        Option(
            "true|false",
            "false decodes a large JPEG at full size. Default: true.",
            Rule(lambda value: isinstance(value, bool), "true or false"),
            lambda text: {"true": True, "false": False}.get(text.lower(), text),
            preprocess=True,
        ),
    ] = None
    crop: Annotated[
        Sequence[float] | None,
        Option(
            "X,Y,W,H",
            "The region to look at, in pixels of the upright photo.",
            Rule(is_box, "[x, y, w, h] in pixels, with a width and a height of at least 1"),
            Box.of,
        ),
    ] = None
    crop_frame: Annotated[
        tuple[int, int] | None,
        Option(
            "WxH",
            "The size of photo that the crop was chosen on. It is scaled for other sizes.",
            Rule(is_frame, "[width, height] in pixels"),
            parse_pair,
        ),
    ] = None
    output: Annotated[
        str | None,
        Option(
            "KIND",
            "logits, probabilities, sigmoid or regression. Default: read from the model.",
            one_of("logits", "probabilities", "sigmoid", "regression"),
        ),
    ] = None
    scores: Annotated[
        str | None,
        Option(
            "NAME",
            "The tensor that holds the scores, where there are several outputs.",
            Rule(is_word, "the name of a tensor"),
        ),
    ] = None
    features: Annotated[
        str | None,
        Option(
            "NAME",
            "The tensor to embed with. Default: what enters the last layer.",
            Rule(is_word, "the name of a tensor"),
        ),
    ] = None
    device: Annotated[
        str | None,
        Option(
            "|".join(DEVICES),
            "Default: the model folder's choice, or else cpu.",
            one_of(*DEVICES),
            every_model=True,
        ),
    ] = None
    precision: Annotated[
        str | None,
        Option(
            "exact|fast",
            "fast runs float layers in the CPU's quickest 16-bit arithmetic. Default: exact.",
            one_of("exact", "fast"),
            every_model=True,
        ),
    ] = None

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            OPTIONS[name].rule.check(name, value)
            if isinstance(value, list):  # as TOML and JSON give them
                object.__setattr__(self, name, tuple(value))
        if self.crop is not None:
            object.__setattr__(self, "crop", Box.of(self.crop))

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """From flags or variables. A value that is not text is taken as it is."""
        return cls(
            **{k: OPTIONS[k].parse(v) if isinstance(v, str) else v for k, v in values.items()}
        )

    def given(self, where: Callable[[Option], bool] = lambda _: True) -> dict[str, Any]:
        """The options that are set, by name. `LoadOptions(**given)` undoes it."""
        return {k: v for k, v in vars(self).items() if v is not None and where(OPTIONS[k])}

    def overridden_by(self, others: Self) -> Self:
        """Returns these options with `others` taking precedence.

        A new preset replaces all preprocessing except `size`. A new crop drops the old
        `crop_frame`.
        """
        own = self
        if others.preset:
            own = replace(own.only(lambda option: not option.preprocess), size=own.size)
        if others.crop:
            own = replace(own, crop_frame=None)
        return replace(own, **others.given())

    def only(self, where: Callable[[Option], bool]) -> Self:
        return type(self)(**self.given(where))

    def with_paths(self, find: Callable[[str | os.PathLike[str]], Path]) -> Self:
        """With each name of a file replaced by the `Path` that `find` gives for it."""
        files = self.given(lambda option: option.file).items()
        paths: dict[str, Any] = {k: find(v) for k, v in files if v not in OPTIONS[k].keywords}
        return replace(self, **paths)


OPTIONS: dict[str, Option] = {
    name: get_args(hint)[1] for name, hint in LoadOptions.__annotations__.items()
}
NO_OPTIONS = LoadOptions()
