"""Regions, the resize rules, and photos as arrays, against Pillow doing the same by hand."""

import ctypes
import io
import mmap
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageOps

import convlet
from convlet import ConvletError, image
from convlet.backends.interface import TensorInfo
from convlet.image import BadRegion, Box, Preprocess
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare
from convlet.runner import Runner
from tests import tiny

BOX = (13, 7, 50, 31)


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def smooth(height, width):
    return Image.fromarray(noise(6, 8)).resize((width, height), Image.Resampling.BICUBIC)


def saved(picture, format, orientation=1):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    picture.save(file, format, exif=exif, quality=95, subsampling=0)
    return file.getvalue()


def upright(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data)))


def cut(picture, box):
    x, y, width, height = box
    return picture.crop((x, y, x + width, y + height))


def levels(x):
    return x[0].transpose(1, 2, 0) * 255


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("own", "rule"), [(18, "fill"), ("stretch", "stretch"), ("pad", "pad")])
def test_a_region_is_the_same_pixels_cropped_by_the_client(colours, orientation, own, rule):
    data = saved(Image.fromarray(noise(70, 90)), "PNG", orientation)
    model, client = convlet.load(colours, resize=own), convlet.load(colours, resize=rule)
    part = cut(upright(data), BOX)
    assert np.array_equal(model.preprocess(data, crop=BOX), client.preprocess(part))
    assert model.classify(data, crop=BOX) == client.classify(part)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_is_decoded_once_at_the_scale_that_its_finest_region_needs(colours, orientation):
    data = saved(smooth(603, 805), "JPEG", orientation)
    boxes = [Box(301, 3, 290, 400), Box(501, 499, 95, 99)]
    runner = Runner(prepare(colours))
    preprocess = runner.prepared.recipe.preprocess
    assert image.decode(data, preprocess.with_crops(boxes[:1])).reduction == 8
    assert image.decode(data, preprocess.with_crops(boxes)).reduction == 4
    decoded = image.decode(data, both := preprocess.with_crops(boxes))
    for region, box in enumerate(boxes):
        x = image.to_tensor(decoded, both, runner.prepared.input, region)
        expected = cut(upright(data), box).resize((16, 16), Image.Resampling.BILINEAR)
        assert np.abs(levels(x) - np.asarray(expected)).max() < 5


def test_the_scale_follows_the_upright_photo():
    wide = Preprocess((32, 32), crops=[(1000, 0, 900, 900)])
    assert (wide.upright_reduction(1080, 1920), wide.reduction(1080, 1920)) == (8, 1)


def test_a_box_is_clipped_and_the_folder_may_have_one(colours):
    frame, model = noise(40, 60), convlet.load(colours)
    expected = model.preprocess(frame[:20, 50:])
    assert np.array_equal(model.preprocess(frame, crop=np.array([50.2, -5, 99, 25])), expected)
    manifest = colours / "model.toml"
    manifest.write_text("crop = [50, 0, 10, 20]\n" + manifest.read_text())
    fixed = convlet.load(colours, preset="unit")
    assert np.array_equal(fixed.preprocess(frame), expected)
    assert np.array_equal(fixed.preprocess(frame, crop=(0, 0, 60, 40)), model.preprocess(frame))
    with pytest.raises(BadRegion, match="60,0,5,5 lies outside the image, which is 60 x 40"):
        model.classify(frame, crop=(60, 0, 5, 5))


@pytest.mark.parametrize(
    "box", [(1, 2, 3), (0, 0, 0, 5), "a,b,c,d", "1,2,3,4,5", "0,0,nan,1", (0, 0, 10**400, 1), 7, ()]
)
def test_a_malformed_crop_is_refused(colours, box):
    with pytest.raises(BadRegion, match="x,y,w,h"):
        convlet.load(colours).classify(tiny.picture(), crop=box)


@pytest.mark.parametrize("shape", [(48, 81), (81, 48)])
def test_fill_and_pad_are_pillows(colours, shape):
    picture, bilinear = Image.fromarray(noise(*shape)), Image.Resampling.BILINEAR
    filled = convlet.load(colours, preset="ultralytics").preprocess(picture)
    covering = ImageOps.cover(picture, (16, 16), bilinear)
    left, top = (round((side - 16) / 2) for side in covering.size)
    assert np.abs(levels(filled) - np.asarray(cut(covering, (left, top, 16, 16)))).max() < 1.01
    padded = convlet.load(colours, resize="pad", mean=(10, 20, 30), std=255).preprocess(picture)
    inner, expected = ImageOps.contain(picture, (16, 16), bilinear), Image.new("RGB", (16, 16))
    expected.paste((10, 20, 30), (0, 0, 16, 16))
    expected.paste(inner, tuple((16 - side) // 2 for side in inner.size))
    assert np.abs(levels(padded) + np.array([10, 20, 30]) - np.asarray(expected)).max() < 1.01


def test_a_tall_model_sees_as_much_of_a_tall_photo_as_timm_shows(tmp_path):
    path = tiny.write_onnx(tmp_path / "tall.onnx", size="side")
    preprocess = prepare(path, LoadOptions(size=(256, 128), preset="torchvision"))
    resized = preprocess.recipe.preprocess.resized
    assert (resized(512, 256), resized(300, 400)) == ((292, 146), (292, 389))


VIEWS = {
    "plain": lambda a: a,
    "bgr": lambda a: a[..., ::-1].copy()[..., ::-1],
    "padded rows": lambda a: np.pad(a, ((0, 0), (0, 5), (0, 0)))[:, :-5],
    "xbgr": lambda a: np.pad(a, ((0, 0), (0, 0), (0, 1))),
    "xrgb": lambda a: np.pad(a[..., ::-1], ((0, 0), (0, 0), (0, 1)))[..., 2::-1],
    "planes": lambda a: a.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "flipped": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "turned": lambda a: a.swapaxes(0, 1).copy().swapaxes(0, 1),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("channels", ["rgb", "bgr", "gray"])
@pytest.mark.parametrize("resize", ["stretch", "fill", 40])
def test_an_array_of_any_strides_is_the_same_photo(view, channels, resize):
    frame, preprocess = noise(90, 161), Preprocess((16, 16), resize, "bicubic", channels)
    shape = (1, 1 if channels == "gray" else 3, 16, 16)
    info = TensorInfo("x", shape, "float32")
    ours, expected = (
        image.to_tensor(image.decode(photo, preprocess), preprocess, info)
        for photo in (VIEWS[view](frame), Image.fromarray(frame))
    )
    assert np.array_equal(ours, expected)


def test_a_grey_array(colours):
    model, frame = convlet.load(colours), noise(30, 40)[..., 1]
    assert np.array_equal(model.preprocess(frame), model.preprocess(Image.fromarray(frame.copy())))


def test_a_frame_is_not_copied(colours):
    model, frame = convlet.load(colours, resize="fill"), noise(720, 1280)
    model.preprocess(frame)
    tracemalloc.start()
    model.preprocess(frame[..., ::-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frame.nbytes / 10


@pytest.mark.parametrize("resize", ["stretch", "fill", "pad"])
def test_nothing_is_read_past_the_end_of_a_frame(colours, resize):
    memory = np.frombuffer(mmap.mmap(-1, 4 * mmap.PAGESIZE), np.uint8)
    end = 3 * mmap.PAGESIZE
    protect = ctypes.CDLL(None).mprotect
    assert protect(ctypes.c_void_p(memory.ctypes.data + end), mmap.PAGESIZE, 0) == 0
    model = convlet.load(colours, resize=resize)
    for rows, columns in (40, 40), (40, 44), (44, 40), (20, 90), (90, 20), (1, 1):
        frame = memory[end - rows * columns * 3 : end].reshape(rows, columns, 3)
        for view in frame, frame[::-1, ::-1, ::-1]:
            assert not model.preprocess(view).any()


@pytest.mark.parametrize(
    "array", [np.zeros((9, 9, 3)), np.zeros((3, 9, 9), "u1"), np.zeros(9, "u1")]
)
def test_another_array_is_refused(colours, array):
    with pytest.raises(ConvletError, match="must be uint8, and rows x columns x 3"):
        convlet.load(colours).classify(array)
