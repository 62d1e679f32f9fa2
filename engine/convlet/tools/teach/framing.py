"""Works out which part of a photo the model sees."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from convlet import image
from convlet.backends.interface import TensorInfo
from convlet.graph import Array
from convlet.image import Box, Decoded, Preprocess, decode
from convlet.image.regions import same_shape, visible
from convlet.loading.source import Source
from convlet.tools.photos import Region, map_photos, sample_evenly

# A centre crop that keeps less of the long side gets a warning. So a 16:9 photo always does (56% at
# best), and a 3:2 photo with the usual margin does not (58%).
LITTLE_SEEN = 0.575
_SAMPLE = 15  # photos that are measured
_ONE_CAMERA = 0.8  # photos count as one camera's if this share has one aspect ratio


def resolve_crop(source: Source, regions: Sequence[Region]) -> tuple[Source, list[str]]:
    """Sets the source's `crop_frame` from the photos' sizes, and also returns any warnings.

    A box that every row of a labels.csv has becomes the model's crop.
    """
    boxes = {region.crop for region in regions}
    if not source.options.crop and len(boxes) == 1:
        source = source.with_options(crop=boxes.pop())
    if not source.options.crop or source.options.crop_frame:
        return source, []
    box, sample = Box.of(source.options.crop), sample_evenly(regions, _SAMPLE)
    sizes = Counter(size for size in map_photos(_size, sample) if isinstance(size, tuple))
    if not sizes:
        return source, []
    frame = max(sizes, key=lambda size: (visible(box, *size[::-1]) == box, sizes[size]))
    if sum(n for size, n in sizes.items() if same_shape(size, frame)) < _ONE_CAMERA * sizes.total():
        return source, [
            "The photos have several shapes, so the crop is the same pixels in each, and is not "
            "scaled. Give --crop-frame WxH for the size that it was chosen on."
        ]
    warning = (
        "The photos have several sizes. The crop is taken to be chosen on "
        f"{frame[0]} x {frame[1]}, and is scaled for the others. If that is wrong, give "
        "--crop-frame WxH."
    )
    several = sum(same_shape(size, frame) for size in sizes) > 1
    return source.with_options(crop_frame=frame), [warning] * several


def _size(region: Region) -> tuple[int, int]:
    """Width and height, upright."""
    height, width = decode(region.path.read_bytes(), Preprocess((8, 8))).size
    return width, height


def centre_crop_warnings(regions: Sequence[Region], preprocess: Preprocess) -> Iterator[str]:
    """Warns if the base's centre crop drops much of a typical photo.

    With the subject as a 320-pixel square at the edge of 1280 x 720 frames, `resnet18` gets 6% of
    50 classes right without --crop, and 71% with it.
    """
    if (seen := share_seen(regions, preprocess)) < LITTLE_SEEN:
        yield (
            f"The centre crop drops {1 - seen:.0%} of most photos along their long side, "
            "and the model never sees what is there. Give --crop X,Y,W,H for a squarish part "
            "that matters, or --resize pad or stretch for all of it."
        )


def share_seen(regions: Sequence[Region], preprocess: Preprocess) -> float:
    """The share of a typical photo's or region's long side that the centre crop keeps."""

    def share(region: Region) -> float:
        steps = for_region(preprocess, region)
        size = _under_crop(region.path, steps).size
        return float(min(*np.divide(steps.size, steps.resized(*size)), 1))

    shares = [s for s in map_photos(share, sample_evenly(regions, _SAMPLE)) if isinstance(s, float)]
    return float(np.median(shares or [1]))


def for_region(preprocess: Preprocess, region: Region) -> Preprocess:
    return preprocess.with_crops([region.crop] if region.crop else [])


def cut_out(photo: Path, preprocess: Preprocess) -> Array:
    """The photo or its crop in RGB, with enough pixels for the model."""
    return image.reduced(_under_crop(photo, preprocess), 2 * max(preprocess.size))


def _under_crop(photo: Path, preprocess: Preprocess) -> Decoded:
    decoded = decode(photo.read_bytes(), preprocess)
    return decoded.region(preprocess.boxes(*decoded.size)[0]) if preprocess.crops else decoded


def as_seen(region: Region, preprocess: Preprocess) -> Image.Image:
    """The model's input, as a picture."""
    steps = for_region(preprocess, region)
    channels = 1 if steps.channels == "gray" else 3
    shape = (channels, *steps.size) if steps.layout == "nchw" else (*steps.size, channels)
    info = TensorInfo("", shape, "float32")
    x = image.to_tensor(decode(region.path.read_bytes(), steps), steps, info)
    return Image.fromarray(image.as_seen(x, steps, info))


def whole(region: Region, side: int) -> Image.Image:
    """All of the photo, upright and in sRGB."""
    decoded = decode(region.path.read_bytes(), Preprocess((side, side)))
    return Image.fromarray(image.reduced(decoded, side))
