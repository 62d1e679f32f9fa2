"""Raw frames, against OpenCV's conversions."""

import cv2
import numpy as np
import pytest

from convlet.backends.interface import TensorInfo
from convlet.image import BadFrame, Box, Preprocess, RawFrame, decode, to_tensor

CONVERSIONS = {
    "rgb": ((1, 3), cv2.COLOR_RGB2RGBA),
    "bgr": ((1, 3), cv2.COLOR_BGR2RGB),
    "gray": ((1, 1), cv2.COLOR_GRAY2RGB),
    "nv12": ((1.5, 1), cv2.COLOR_YUV2RGB_NV12),
    "i420": ((1.5, 1), cv2.COLOR_YUV2RGB_I420),
}


def difference(format, width, height, preprocess):
    """The frame is noise, so most of its colours are out of range and must clip alike."""
    (rows, channels), code = CONVERSIONS[format]
    raw = np.random.default_rng(0).integers(0, 256, (int(rows * height), width, channels), np.uint8)
    converted = np.ascontiguousarray(cv2.cvtColor(raw, code)[..., :3])
    info = TensorInfo("x", (1, *preprocess.size, 3), "uint8")
    ours = to_tensor(RawFrame(width, height, format).view(raw.tobytes()), preprocess, info)
    theirs = to_tensor(decode(converted, preprocess), preprocess, info)
    return np.abs(ours.astype(int) - theirs).max()


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("format", CONVERSIONS)
class TestAgainstOpenCV:
    @pytest.mark.parametrize("channels", ["rgb", "bgr", "gray"])
    def test_every_pixel(self, format, channels):
        preprocess = Preprocess((62, 90), channels=channels, layout="nhwc")
        assert difference(format, 90, 62, preprocess) <= 1

    @pytest.mark.parametrize("size", [(2, 2), (600, 30), (30, 600)])
    @pytest.mark.parametrize("resize", ["stretch", "pad", 20])
    def test_resized(self, format, size, resize):
        preprocess = Preprocess((17, 19), resize, "bicubic", layout="nhwc")
        assert difference(format, *size, preprocess) <= 2

    @pytest.mark.parametrize("corner", [(1, 0), (0, 3), (5, 7), (-3, -1), (79, 51)])
    def test_regions_that_start_between_chroma_samples(self, format, corner):
        preprocess = Preprocess((11, 11), layout="nhwc", crops=(Box(*corner, 11, 11),))
        assert difference(format, 90, 62, preprocess) <= 2


@pytest.mark.parametrize("text", ["1280x720", "0x2:rgb", "2x2:yuyv", "3x2:nv12", "2x3:i420", 7])
def test_bad_descriptions(text):
    with pytest.raises(BadFrame, match="frame is"):
        RawFrame.of(text)


def test_wrong_length():
    with pytest.raises(BadFrame, match="4x2:nv12 is 12 bytes, but this one is 13"):
        RawFrame.of("4X2:NV12").view(bytes(13))
