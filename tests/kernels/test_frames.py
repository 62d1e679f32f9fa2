"""Raw frames, against OpenCV's conversions."""

import ctypes
import mmap

import cv2
import numpy as np
import pytest

from convlet.backends.interface import TensorInfo
from convlet.image import BadFrame, Box, Preprocess, RawFrame, decode, to_tensor

CONVERSIONS = {
    "rgb": ((1, 3), cv2.COLOR_RGB2RGBA),
    "bgr": ((1, 3), cv2.COLOR_BGR2RGB),
    "rgbx": ((1, 4), cv2.COLOR_RGBA2RGB),
    "bgrx": ((1, 4), cv2.COLOR_BGRA2RGB),
    "yuyv": ((1, 2), cv2.COLOR_YUV2RGB_YUYV),
    "gray": ((1, 1), cv2.COLOR_GRAY2RGB),
    "nv12": ((1.5, 1), cv2.COLOR_YUV2RGB_NV12),
    "i420": ((1.5, 1), cv2.COLOR_YUV2RGB_I420),
}


def padded(raw, format, extra):
    """With `extra` bytes after each row. A chroma row of I420 has half as many."""
    rows = raw.reshape(len(raw), -1)
    planes = [(rows, extra)]
    if format == "i420":
        luma, chroma = np.split(rows, [len(rows) * 2 // 3])
        planes = [(luma, extra), (chroma.reshape(-1, rows.shape[1] // 2), extra // 2)]
    return b"".join(np.pad(plane, ((0, 0), (0, n))).tobytes() for plane, n in planes)


def difference(format, width, height, preprocess, padding=0):
    """The frame is noise, so most of its colours are out of range and must clip alike."""
    (rows, channels), code = CONVERSIONS[format]
    raw = np.random.default_rng(0).integers(0, 256, (int(rows * height), width, channels), np.uint8)
    converted = np.ascontiguousarray(cv2.cvtColor(raw, code)[..., :3])
    info = TensorInfo("x", (1, *preprocess.size, 3), "uint8")
    frame = RawFrame(width, height, format)
    if padding:
        frame = RawFrame.of(str(frame), stride=width * channels + padding)
    ours = to_tensor(frame.view(padded(raw, format, padding)), preprocess, info)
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

    @pytest.mark.parametrize("crop", [Box(0, 0, 90, 62), Box(5, 3, 17, 59), Box(1, 44, 89, 18)])
    def test_padded_rows(self, format, crop):
        preprocess = Preprocess((18, 17), layout="nhwc", crops=(crop,))
        assert difference(format, 90, 62, preprocess, padding=38) <= 2


@pytest.mark.parametrize("format", CONVERSIONS)
@pytest.mark.parametrize(("width", "height"), [(64, 64), (8, 512)])
def test_nothing_is_read_past_a_frames_bytes(target, format, width, height):
    (rows, channels), _ = CONVERSIONS[format]
    length, end = int(rows * height * width * channels), 4 * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory[end:].ctypes.data)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    frame = RawFrame(width, height, format).view(memory[end - length : end].data)
    x = to_tensor(frame, Preprocess((7, 7)), TensorInfo("x", (3, 7, 7), "uint8"))
    assert (x == x[:, :1, :1]).all()


def test_yuyv_may_have_an_odd_height(target):
    for width, height in [(2, 1), (4, 301), (600, 3)]:
        assert difference("yuyv", width, height, Preprocess((7, 5), layout="nhwc")) <= 2


def as_rgb(format, color, y, u, v):
    """The colours of a frame that has one sample of `u` and `v` for each 2 x 2 of `y`."""
    planes = {
        "i420": [y, u, v],
        "nv12": [y, np.dstack([u, v])],
        "yuyv": [np.dstack([y, np.dstack([u, v]).reshape(len(u), -1).repeat(2, 0)])],
    }[format]
    frame = RawFrame.of(f"{y.shape[1]}x{len(y)}:{format}", color=color)
    pixels = frame.view(b"".join(plane.astype(np.uint8).tobytes() for plane in planes))
    info = TensorInfo("x", (*y.shape, 3), "uint8")
    return to_tensor(pixels, Preprocess(y.shape, layout="nhwc"), info).astype(int)


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("format", ["yuyv", "nv12", "i420"])
class TestColours:
    u, v = np.indices((256, 256), np.uint8)
    y = np.random.default_rng(0).integers(0, 256, (512, 512), np.uint8)
    yuv = np.dstack([y, *(plane.repeat(2, 0).repeat(2, 1) for plane in (u, v))])

    def test_full_range_against_opencv(self, format):
        expected = cv2.cvtColor(np.ascontiguousarray(self.yuv[..., [0, 2, 1]]), cv2.COLOR_YCrCb2RGB)
        assert np.abs(as_rgb(format, "jpeg", self.y, self.u, self.v) - expected).max() <= 1

    def test_bt709_against_the_published_matrix(self, format):
        matrix = [[1.16438, 0, 1.79274], [1.16438, -0.21325, -0.53291], [1.16438, 2.1124, 0]]
        levels = np.maximum(self.yuv, (16, 0, 0)) - (16, 128, 128)
        expected = np.rint(levels @ np.transpose(matrix)).clip(0, 255)
        assert np.abs(as_rgb(format, "BT709", self.y, self.u, self.v) - expected).max() <= 1


@pytest.mark.parametrize(
    ("text", "beside", "words"),
    [
        ("8x2:rgb", {"stride": 23}, "at least 24"),
        ("8x2:yuyv", {"stride": "wide"}, "at least 16"),
        ("8x2:gray", {"stride": 8.5}, "whole number"),
        ("8x2:i420", {"stride": "9"}, "even"),
        ("8x2:nv12", {"color": "bt2020"}, "bt601, bt709, jpeg"),
    ],
)
def test_bad_strides_and_colours(text, beside, words):
    with pytest.raises(BadFrame, match=words):
        RawFrame.of(text, **beside)


def test_the_error_for_padded_rows_suggests_their_stride():
    with pytest.raises(BadFrame, match="give stride=128"):
        RawFrame.of("100x10:i420").view(bytes(128 * 15))


@pytest.mark.parametrize(
    "text", ["1280x720", "0x2:rgb", "2x2:uyvy", "3x2:yuyv", "3x2:nv12", "2x3:i420", 7]
)
def test_bad_descriptions(text):
    with pytest.raises(BadFrame, match="frame is"):
        RawFrame.of(text)


def test_wrong_length():
    with pytest.raises(BadFrame, match="4x2:nv12 is 12 bytes, but this one is 13"):
        RawFrame.of("4X2:NV12").view(bytes(13))
