"""The resize kernel against Pillow, on every instruction set."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from convlet.backends.interface import TensorInfo
from convlet.errors import ConvletError
from convlet.graph.tensor import Quant
from convlet.image import Preprocess, decode, resize, to_tensor
from tests.image.reference import FILTERS, torchvision

GUARD = 256
pytestmark = pytest.mark.usefixtures("target")


def run(image, preprocess, shape=None, dtype="uint8", quant=None):
    """Runs the kernel with guard bytes around all that it writes to, and NaNs inside."""
    buffers = []

    def allocate(count, dtype):
        buffers.append(np.full(count * np.dtype(dtype).itemsize + 2 * GUARD, 0xFF, np.uint8))
        return buffers[-1][GUARD:-GUARD].view(dtype)

    info = TensorInfo("x", shape or (1, *preprocess.size, 3), dtype, quant)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resize, "allocate", allocate)
        tensor = to_tensor(decode(image, preprocess), preprocess, info)
    assert buffers and all(
        (b[:GUARD] == 0xFF).all() and (b[-GUARD:] == 0xFF).all() for b in buffers
    )
    assert (tensor.shape, tensor.dtype) == (info.shape, dtype)
    return tensor


def noise(height, width, mode="RGB"):
    """Half the samples are black or white, which makes a bicubic filter overshoot."""
    levels = np.random.default_rng(height * width).integers(-128, 384, (height, width, 3))
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8)).convert(mode)


def check(image, size, short_side, interpolation):
    actual = run(image, Preprocess(size, short_side, interpolation, layout="nhwc"))
    expected = torchvision(ImageOps.exif_transpose(image), size, short_side, interpolation)
    assert np.abs(actual - expected).max() <= 1


@pytest.mark.parametrize("interpolation", FILTERS)
def test_sizes_around_every_vector_and_band_edge(interpolation):
    for side in (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33):
        for source in (1, 2, 3, 4, 5, side, 2 * side, 67):
            check(noise(source, source + 1), (side, side), "stretch", interpolation)


@given(
    source=st.tuples(st.integers(1, 90), st.integers(1, 90)),
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    border=st.none() | st.integers(0, 9),
    interpolation=st.sampled_from(list(FILTERS)),
    mode=st.sampled_from(["RGB", "L"]),
    orientation=st.integers(1, 8),
)
def test_any_geometry_and_orientation(source, size, border, interpolation, mode, orientation):
    image = noise(*source, mode)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    check(image, size, "stretch" if border is None else max(size) + border, interpolation)


@pytest.mark.parametrize("interpolation", FILTERS)
def test_a_photo_sized_image(interpolation):
    check(noise(375, 500), (224, 224), 235, interpolation)


def test_sums_that_fall_on_a_half():
    for shape, orientation, *geometry in [
        ((7, 2), 4, (31, 54), "stretch", "bicubic"),
        ((268, 10), 8, (5, 13), 15, "bilinear"),
    ]:
        for mode in ("RGB", "L"):
            image = noise(*shape, mode)
            image.getexif()[ExifTags.Base.Orientation] = orientation
            check(image, *geometry)


def test_a_tall_image_in_planes():
    image = noise(200, 30)
    tensor = run(image, Preprocess((20, 24), interpolation="bicubic"), (1, 3, 20, 24))
    expected = torchvision(image, (20, 24), "stretch", "bicubic")
    assert np.abs(tensor.transpose(0, 2, 3, 1) - expected).max() <= 1


@pytest.mark.parametrize("shape", [(1, 20_000), (20_000, 1)])
@pytest.mark.parametrize("short_side", [256, "stretch"])
def test_a_thin_image_is_never_enlarged_whole(shape, short_side):
    image = Image.new("RGB", shape, (10, 130, 250))
    tensor = run(image, Preprocess((32, 32), short_side, "bicubic", layout="nhwc"))
    assert (tensor == (10, 130, 250)).all()


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("channels", ["rgb", "bgr"])
@pytest.mark.parametrize(
    ("dtype", "quant"),
    [
        ("float32", None),
        ("float16", None),
        ("int8", Quant(0.013, -7, "int8")),
        ("uint8", Quant(0.013, 120)),
    ],
)
def test_normalisation_types_and_layouts(layout, channels, dtype, quant):
    image, mean, std = noise(9, 19), (104, 117, 123), (57, 58, 59)
    pixels = np.asarray(image)[None, :, :, :: -1 if channels == "bgr" else 1]
    expected = (pixels - np.array(mean)) / std
    expected = quant.encode(expected) if quant else expected.astype(dtype)
    if layout == "nchw":
        expected = expected.transpose(0, 3, 1, 2)
    preprocess = Preprocess((9, 19), channels=channels, mean=mean, std=std, layout=layout)
    assert np.array_equal(run(image, preprocess, expected.shape, dtype, quant), expected)


def test_without_mean_and_std_the_model_gets_raw_pixels():
    image, preprocess = noise(5, 6), Preprocess((5, 6), layout="nhwc")
    pixels = np.asarray(image)[None].astype(int)
    assert np.array_equal(run(image, preprocess, quant=Quant(1 / 128, 128)), pixels)
    assert np.array_equal(run(image, preprocess, dtype="float32"), pixels)
    signed = run(image, preprocess, dtype="int8", quant=Quant(1, -128, "int8"))
    assert np.array_equal(signed, pixels - 128)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((1, 1, 7, 9), "nchw"), ((1, 7, 9, 1), "nhwc"), ((1, 7, 9), "nchw"), ((1, 63), "nchw")],
)
def test_a_one_channel_input_is_gray(shape, layout):
    image = noise(20, 30)
    expected = torchvision(image.convert("L"), (7, 9), "stretch")[..., 0].reshape(shape)
    assert np.abs(run(image, Preprocess((7, 9), layout=layout), shape) - expected).max() <= 1


def test_gray_fills_all_three_channels():
    image = noise(7, 9)
    tensor = run(image, Preprocess((7, 9), channels="gray", layout="nhwc"))
    assert np.array_equal(tensor[0], image.convert("L").convert("RGB"))


@pytest.mark.parametrize("shape", [(1, 3, 8, 9), (1, 7, 9, 3), (1, 4, 7, 9), (2, 3, 7, 9)])
def test_an_input_of_another_shape_never_reaches_the_kernel(shape):
    with pytest.raises(ConvletError, match="not a 7 x 9 photo"):
        run(noise(7, 9), Preprocess((7, 9)), shape)
