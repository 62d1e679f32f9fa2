"""The ways of preprocessing that classifiers are commonly trained with."""

from dataclasses import dataclass, replace
from typing import Any

from convlet.backends.interface import TensorInfo
from convlet.image import Preprocess
from convlet.loading.options import PRESETS
from convlet.loading.recipe import CROP_FRACTION, with_margin

# By the name that the table gives them, the preset that has those values.
_RANGES = {
    "torchvision": "torchvision",
    "-1 to 1": "inception",
    "0 to 1": "unit",
    "0 to 255": "raw",
    "Caffe's mean": "caffe",
}
_MNIST = {"resize": "stretch", "mean": 0.1307 * 255, "std": 0.3081 * 255}


@dataclass(frozen=True, eq=False)
class Candidate:
    values: str  # a name for its mean and deviation
    preprocess: Preprocess

    @property
    def options(self) -> dict[str, Any]:
        """The load options that choose it."""
        keys = ("resize", "channels", "mean", "std")
        return {key: value for key in keys if (value := getattr(self.preprocess, key)) is not None}


def normalisation_candidates(
    start: Candidate, info: TensorInfo, fixed: set[str]
) -> list[Candidate]:
    """Each range of values in each channel order, with the crop that is usual for that range.

    `start` comes first. The keys in `fixed` stay as it has them.
    """
    base, gray = start.preprocess, start.preprocess.channels == "gray"
    ranges = {name: PRESETS[preset] for name, preset in _RANGES.items()}
    if gray:
        ranges = {k: v for k, v in ranges.items() if not isinstance(v["mean"], tuple)}
        ranges["MNIST's"] = _MNIST
    # A uint8 input with no scale of its own has no room for anything but raw pixels.
    if fixed & {"mean", "std"} or (
        info.dtype == "uint8" and not (info.quant and info.quant.scale < 1)
    ):
        ranges = {}
    found = [start]
    for name, keys in ranges.items():
        mean, std = (_per_channel(keys[key], 1 if gray else 3) for key in ("mean", "std"))
        usual = keys.get("resize", with_margin(base.size, CROP_FRACTION))
        steps = replace(
            base, mean=mean, std=std, resize=base.resize if "resize" in fixed else usual
        )
        reversed_ = not gray and keys.get("channels", "rgb") != base.channels
        found.append(Candidate(name, _swapped(steps, base.channels) if reversed_ else steps))
    if not gray and "channels" not in fixed:
        other = "bgr" if base.channels == "rgb" else "rgb"
        keep = bool(fixed & {"mean", "std"})  # they were given in the model's order
        found += [
            Candidate(each.values, replace(each.preprocess, channels=other))
            if keep
            else Candidate(each.values, _swapped(each.preprocess, other))
            for each in found
        ]
    return list({each.preprocess: each for each in reversed(found)}.values())[::-1]


def resize_candidates(leader: Candidate, fixed: set[str]) -> list[Candidate]:
    """Returns the best candidate so far with each of the other resize rules."""
    steps = leader.preprocess
    margin = [] if steps.crops else [with_margin(steps.size, CROP_FRACTION)]
    rules: list[Any] = [] if "resize" in fixed else [*margin, "fill", "stretch", "pad"]
    return [Candidate(leader.values, replace(steps, resize=r)) for r in rules if r != steps.resize]


def _per_channel(value: Any, count: int) -> tuple[float, ...]:
    return tuple(map(float, value if isinstance(value, tuple) else [value] * count))


def _swapped(steps: Preprocess, channels: str) -> Preprocess:
    """Each colour keeps its own mean and deviation."""
    mean, std = steps.mean and steps.mean[::-1], steps.std and steps.std[::-1]
    return replace(steps, channels=channels, mean=mean, std=std)
