"""How a model classifies: its manifest and its own metadata, resolved into plain choices."""

import functools
import logging
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from convlet.backends.interface import TensorInfo
from convlet.errors import ConvletError
from convlet.graph import Graph, Metadata, Shape
from convlet.heads.scores import ending
from convlet.image import Box, Preprocess
from convlet.image.preprocess import Resize
from convlet.labels import imagenet
from convlet.labels.beside import label_files_beside
from convlet.labels.files import fit
from convlet.loading.info import Recipe
from convlet.loading.options import PRESETS
from convlet.loading.source import Source

CROP_FRACTION = 0.875
NO_RANGE = "does not say which range of pixel values it takes"

_TASKS = {"detect": "a detector", "obb": "a detector", "segment": "a segmenter"}
_REGRESSION = (
    "is a regression model: it gives values, not scores of classes. Model.run and the server's "
    "/v2 routes give them. If they are scores after all, give --output logits."
)


@dataclass(frozen=True)
class Facts:
    """What `resolve` needs from a Graph. Plans store this, so that a cached load parses nothing."""

    input: TensorInfo
    output_size: int
    ending: str  # what the graph gives, in the words of the manifest's `output`
    metadata: Metadata
    shapes: dict[str, Shape] = field(default_factory=dict)  # of every output, by name

    @classmethod
    def of(cls, graph: Graph) -> "Facts":
        size = graph.outputs[0].tensor.size
        shapes = {port.name: port.tensor.shape for port in graph.outputs}
        return cls(TensorInfo.of(graph.input), size, ending(graph), graph.metadata, shapes)

    def score_counts(self) -> list[int]:
        """The sizes of the outputs that could be scores: those that are one row."""
        return [math.prod(s) for s in self.shapes.values() if math.prod(s) == max(s, default=1)]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Facts":
        """The inverse of `dataclasses.asdict` and a trip through JSON."""
        metadata = Metadata.from_dict(fields["metadata"])
        info = TensorInfo.from_dict(fields["input"])
        shapes = {name: tuple(shape) for name, shape in fields["shapes"].items()}
        return cls(info, fields["output_size"], fields["ending"], metadata, shapes)


class _Missing(Exception):
    """A setting was not given anywhere. A setting that is wrong raises ConvletError instead."""


def resolve(source: Source, facts: Facts) -> Recipe:
    """The manifest's keys win over its preset, and the preset over the model's metadata."""
    name, options = source.id, source.options
    labels, no_labels, preprocess, no_preprocess = None, "", None, ""
    if other := why_not_a_classifier(name, facts):
        return Recipe("logits", "none", None, None, other, other)
    output = options.output or (facts.ending == "logits" and facts.metadata.output) or facts.ending
    try:
        labels = None if output == "regression" else _labels(source, facts)
        no_labels = "" if labels else f"{name} {_REGRESSION}"
    except _Missing as reason:
        no_labels = why_not_a_classifier(name, facts, by_shape=True) or (
            f"{name} {reason}. {_labels_advice(source, facts)}"
        )
    try:
        preprocess = _preprocess(source, facts)
    except _Missing as reason:
        no_preprocess = f"{name} {reason}."
    activation: Literal["softmax", "sigmoid", "none"] = "none"
    if output == "logits":
        activation = "softmax" if facts.output_size > 1 else "sigmoid"
    elif output == "sigmoid" and facts.ending != "sigmoid":
        activation = "sigmoid"
    return Recipe(output, activation, labels, preprocess, no_labels, no_preprocess)


def why_not_a_classifier(name: str, facts: Facts, by_shape: bool = False) -> str | None:
    """Returns a message if the metadata or, with `by_shape`, the outputs show another task."""
    advice = "Convlet serves classifiers, which give one score for each class."
    if (task := facts.metadata.task) not in (None, "classify"):
        return f"{name} is {_TASKS.get(str(task), 'no classifier')}: its task is {task!r}. {advice}"
    if by_shape and facts.shapes and not facts.score_counts():
        shape = " x ".join(map(str, next(iter(facts.shapes.values()))))
        return (
            f"{name} gives {shape}, as a detector or a segmenter does. {advice} If it is there "
            "to embed, name its tensor with --features."
        )
    return None


def _labels_advice(source: Source, facts: Facts) -> str:
    local = facts.shapes and not source.pinned
    match label_files_beside(source.path, facts.score_counts()) if local else []:
        case []:
            return (
                "Give --labels, or add labels = ... to model.toml: a file of class names, "
                '"imagenet" or "index".'
            )
        case [file]:
            return (
                f"{file.name} beside it fits: give --labels {file}, or let `convlet add` take it."
            )
        case files:
            return f"{' and '.join(f.name for f in files[:5])} beside it fit. Choose with --labels."


def _labels(source: Source, facts: Facts) -> tuple[str, ...]:
    given = source.options.labels
    outputs, chosen = facts.output_size, source.class_names or facts.metadata.labels
    if not chosen:
        raise _Missing("has no class names")
    error_type = ConvletError if given else _Missing
    if chosen == "index":
        return tuple(map(str, range(max(outputs, 2))))
    if chosen == "imagenet":
        if outputs not in imagenet.CLASS_COUNTS:
            raise error_type(
                f'labels = "imagenet" is for 1000 or 1001 classes, but the model has {outputs} '
                "outputs. Give a file of class names."
            )
        return imagenet.names(outputs)
    names = tuple(chosen)
    if fit(len(names), outputs):
        return names
    if not given:
        raise _Missing(f"names {len(names)} classes but has {outputs} outputs")
    advice = {
        1: 'If the first is "background" or a heading, remove it.',
        -1: 'If the model\'s first class is "background", add that line.',
    }.get(len(names) - outputs, "Give one name for each output.")
    advice = why_not_a_classifier("It", facts, by_shape=True) or advice
    raise ConvletError(
        f"{given} has {len(names)} labels but the model has {outputs} outputs. {advice}"
    )


def _preprocess(source: Source, facts: Facts) -> Preprocess:
    options = source.options
    if options.crop_frame and not options.crop:
        raise ConvletError("crop_frame is given, but there is no crop. Add one, or leave it out.")
    given = options.given(lambda option: option.preprocess)
    layout, size, count = _image_shape(facts.input, given.get("size"))
    preset = given.pop("preset", None)
    implied = PRESETS[preset] if preset else vars(facts.metadata)
    if preset and not source.manifest.format_1:
        implied = _preset_with_metadata(implied, facts.metadata, "channels" not in given)
    if "resize" in given:
        implied = {**implied, "squash": None}
    elif step := implied.get("unfollowed"):
        raise _Missing(
            f"asks for {step}, which Convlet's preprocessing cannot do. Choose the nearest "
            "with --resize or --preset, or those keys in model.toml"
        )
    if not preset and isinstance(side := facts.metadata.resize, int):
        implied = {**implied, "resize": with_margin(size, max(facts.metadata.size or size) / side)}
    if facts.input.dtype == "uint8":
        # Its scale and zero point already stand for the normalisation.
        if preset and not given.keys() & {"mean", "std"}:
            _warn_if_preset_ignored(preset, facts.input)
        implied = {**implied, "mean": None, "std": None}
    keys = {key: value for key, value in {**implied, **given}.items() if value is not None}
    channels = given.get("channels", "gray" if count == 1 else keys.get("channels", "rgb"))
    if (channels == "gray") != (count == 1):
        raise ConvletError(f'channels is "{channels}", but the model takes {count} channel(s)')
    mean = std = None
    if "mean" in keys or "std" in keys:
        mean, std = (_per_channel(k, keys.get(k, n), count) for k, n in (("mean", 0), ("std", 1)))
    elif facts.input.dtype != "uint8":
        raise _Missing(
            f"{NO_RANGE}. Give --preset ({', '.join(PRESETS)}), or --mean and --std (0 and 255 "
            "for 0 to 1, 127.5 and 127.5 for -1 to 1), or those keys in model.toml. "
            "`convlet add --images` finds it from labelled photos"
        )
    return Preprocess(
        size=size,
        resize=keys.get("resize", with_margin(size, CROP_FRACTION)),
        interpolation=keys.get("interpolation", "bilinear"),
        channels=channels,
        mean=mean,
        std=std,
        reduced_decode=keys.get("reduced_decode", True),
        layout=layout,
        crops=(Box.of(options.crop),) if options.crop else (),
        crop_frame=options.crop_frame,
        squash=keys.get("squash") if keys.get("resize") == "stretch" else None,
    )


def _preset_with_metadata(preset: dict[str, Any], stated: Metadata, order: bool) -> dict[str, Any]:
    """Fills gaps in a preset from the model: its tool's resize rule and, with `order`, BGR."""
    kept: dict[str, Any] = {"resize": stated.resize} if stated.tool else {}
    if order and stated.channels == "bgr" and "channels" not in preset:
        as_bgr = {key: value[::-1] for key, value in preset.items() if isinstance(value, tuple)}
        return kept | preset | as_bgr | {"channels": "bgr"}
    return kept | preset


@functools.cache  # warn only once
def _warn_if_preset_ignored(preset: str, info: TensorInfo) -> None:
    """Warns that a uint8 input ignores a preset's mean and std, unless its encoding is equal."""
    mean, std = PRESETS[preset]["mean"], PRESETS[preset]["std"]
    scale, zero = (info.quant.scale, info.quant.zero) if info.quant else (1, 0)
    same = not isinstance(mean, tuple) and abs(mean - zero) <= 1 and abs(std * scale - 1) < 0.02
    if preset != "raw" and not same:
        logging.getLogger("convlet").warning(
            "The input is uint8 and takes raw pixels, so the mean and deviation of the preset %s "
            "are not applied. To apply them, give --mean and --std.",
            preset,
        )


def with_margin(size: tuple[int, int], fraction: float) -> Resize:
    """What a photo must cover for the input to be this fraction of it, along both axes."""
    height, width = (math.floor(side / fraction + 1e-6) for side in size)
    return height if size[0] == size[1] else (height, width)


def _image_shape(
    info: TensorInfo, size: list[int] | None
) -> tuple[Literal["nchw", "nhwc"], tuple[int, int], int]:
    """The layout, the height and width, and the number of channels."""
    layout: Literal["nchw", "nhwc"] = "nhwc"
    match info.shape:
        case (1, 1 | 3 as count, height, width) if width > 3 or count == 3 == width:
            layout = "nchw"
        case (1, height, width, 1 | 3 as count):
            pass
        case (1, 1 | 3 as count, height, width):
            layout = "nchw"
        case (1, height, width):
            count = 1
        case (1, pixels) if size and pixels == math.prod(size):
            (height, width), count = size, 1
        case (1, pixels):
            side = math.isqrt(pixels)
            example = f", such as {side}x{side}" if side * side == pixels else ""
            raise _Missing(
                f"takes one row of {pixels} values. If they are a grey image, give its height "
                f"and width with --size{example}"
            )
        case _:
            raise _Missing(f"takes shape {info.shape}, which is not a grey or colour image")
    if size and tuple(size) != (height, width):
        raise ConvletError(
            f"size is {size[0]} x {size[1]}, but the model is fixed at {height} x {width}. "
            "Leave size out."
        )
    return layout, (height, width), count


def _per_channel(key: str, given: Any, count: int) -> tuple[float, ...]:
    values = tuple(map(float, given if isinstance(given, list | tuple) else [given]))
    if len(set(values)) == 1:
        return values[:1] * count
    if len(values) != count:
        raise ConvletError(
            f"{key} is {list(values)}, but the model takes {count} channel(s). Choose a preset "
            "such as unit, or give mean and std under [preprocess] in model.toml."
        )
    return values
