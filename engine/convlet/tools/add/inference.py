"""Infers the preprocessing that a model does not state, from its graph and its tool."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from convlet.formats import image_properties, pixel_range
from convlet.graph import Graph, Metadata
from convlet.image import Preprocess
from convlet.labels import imagenet
from convlet.loading.info import CannotClassify
from convlet.loading.options import PRESETS, LoadOptions
from convlet.loading.prepare import Prepared
from convlet.loading.source import Source
from convlet.tools.add.origins import METADATA, text

# By the tool that made the model, why its photos are stretched.
_STRETCH_REASONS = {
    "Keras": "converted from Keras, whose loaders stretch",
    "the Task Library": "made for TFLite's Task Library, which stretches",
    "Custom Vision": "from Custom Vision, whose sample code stretches",
}


class Inferred(NamedTuple):
    key: str
    value: Any
    origin: str


class LikelyRange(NamedTuple):
    flags: str
    users: str  # who trains with it


class RangeUnknown(CannotClassify):
    """Nothing shows the range of pixel values. `likely` has the usual ones, the likeliest first."""

    def __init__(self, message: str, likely: list[LikelyRange]) -> None:
        super().__init__(message)
        self.likely = likely


_UNIT = LikelyRange("--mean 0 --std 255", "0 to 1, as with ToTensor or a division by 255")
_RAW = LikelyRange("--mean 0 --std 1", "0 to 255, if training did not rescale")
_CENTRED = LikelyRange("--mean 127.5 --std 127.5", "-1 to 1, as for MobileNet, Inception, Xception")
_TORCHVISION = LikelyRange("--preset torchvision", "ImageNet's mean and deviation, as in PyTorch")
_CAFFE = LikelyRange(
    "--channels bgr --mean 103.939,116.779,123.68 --std 1", "Caffe's mean, as for ResNet and VGG"
)
# By the name of a layer in one of keras.applications, what its preprocess_input does.
_BACKBONES = {
    r"\b(conv1_bn|block5_conv3)\b": _CAFFE,
    r"\bconv5_block16_": _TORCHVISION,
    r"\b(bn_Conv1|conv_dw_1|mixed0|block14_sepconv1|post_bn)\b": _CENTRED,
}


def infer(source: Source, graph: Graph, shown: Metadata | None) -> Iterator[Inferred]:
    """For a model without a folder: what neither its options nor its metadata say."""
    options, stated = source.options, graph.metadata
    beside = image_properties.beside(source.path) or Metadata()
    if shown and not _has_range(options):
        if graph.input.dtype != "uint8":
            yield from (Inferred(k, getattr(shown, k), str(shown.origin)) for k in ("mean", "std"))
        if shown.channels == "bgr" and not (options.channels or stated.channels):
            yield Inferred("channels", "bgr", str(shown.origin))
    if _resize_is_chosen(options, stated) or stated.unfollowed or options.preset == "torchvision":
        return
    # The published ImageNet models were trained and measured with the crop, whatever their tool.
    published = graph.outputs[0].tensor.size in imagenet.CLASS_COUNTS
    if beside.resize:
        yield Inferred("resize", beside.resize, str(beside.origin))
    elif (reason := _STRETCH_REASONS.get(str(beside.tool or stated.tool))) and not published:
        yield Inferred("resize", "stretch", reason)


def shown_range(source: Source, graph: Graph) -> Metadata | None:
    """For a model that states no mean and deviation: those that nearby files or its graph imply."""
    if graph.metadata.mean:
        return None
    if (beside := image_properties.beside(source.path)) and beside.mean:
        return beside
    return pixel_range.from_encoding(graph) or pixel_range.from_first_layers(graph)


def _has_range(options: LoadOptions) -> bool:
    return bool(options.given().keys() & {"preset", "mean", "std"})


def _resize_is_chosen(options: LoadOptions, stated: Metadata) -> bool:
    if options.resize or "resize" in PRESETS.get(options.preset or "", {}):
        return True
    return bool(stated.resize and (stated.tool or not options.preset))


def caveats(
    source: Source, prepared: Prepared, given: LoadOptions, shown: Metadata | None
) -> Iterator[str]:
    """Yields a message for each guess, and for each setting of the model that a preset overrode."""
    stated, steps = prepared.facts.metadata, prepared.recipe.preprocess
    if not steps:
        return
    if not _resize_is_chosen(source.options, stated):
        guess = "Nothing in the model shows how photos were resized for it, so that is a guess:"
        reason = f"With --preset {given.preset}," if given.preset else guess
        yield (
            f"{reason} the short side goes to {text(steps.resize, 'x')} and the centre is cropped, "
            "as for ImageNet. If the model was trained on whole photos, add it with "
            "--resize stretch."
        )
    if _has_range(given) and steps.mean and steps.std:
        implied = stated if stated.mean else shown
        if implied and implied.mean and implied.std and not _same_range(implied, steps):
            yield (
                f"Check the preprocessing: {implied.origin or METADATA} suggests "
                f"--mean {text(implied.mean, ',')} --std {text(implied.std, ',')}, and you have "
                "chosen other values. Wrong ones give wrong answers, with no error."
            )
    for key in ("resize", "channels"):
        own, chosen = getattr(stated, key), getattr(steps, key)
        if given.preset and isinstance(own, str) and own != chosen and not getattr(given, key):
            yield (
                f"The model's own {key} is {own}, but --preset {given.preset} has made it "
                f"{text(chosen, 'x')}. To keep it, add it with --{key} {own}."
            )


def _same_range(implied: Metadata, steps: Preprocess) -> bool:
    """Ignores the channels' order, and the rounding with which people copy these numbers."""
    pairs = (implied.mean, steps.mean), (implied.std, steps.std)
    return all(np.allclose(np.sort(a or ()), np.sort(b or ()), 0.02, 0.01) for a, b in pairs)


def likely_ranges(source: Source, graph: Graph) -> list[LikelyRange]:
    shape = graph.input.tensor.shape
    if 3 not in shape:
        return [_UNIT, _CENTRED, _RAW]
    if graph.metadata.channels == "bgr" or source.path.suffix == ".prototxt":
        return [_CAFFE, _RAW, _UNIT]
    if source.path.suffix == ".param":  # which is converted from either
        return [_TORCHVISION, _CAFFE, _UNIT]
    if shape[-1] != 3:
        return [_TORCHVISION, _UNIT, _CENTRED]
    names = "\n".join(graph.named)
    known = [usual for pattern, usual in _BACKBONES.items() if re.search(pattern, names)]
    return list(dict.fromkeys([*known[-1:], _UNIT, _CENTRED, _RAW]))[:3]
