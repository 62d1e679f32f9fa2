"""A made-up photo, and the forms in which people send one."""

import io

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageDraw, ImageFilter

from convlet.backends.interface import TensorInfo
from convlet.image import Preprocess, decode, to_tensor

PLAIN = Preprocess((32, 32), layout="nhwc")

# What a camera stores so that a viewer, given this orientation tag, shows the photo upright.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def scene(width=128, height=96):
    """Smooth enough to survive lossy formats, and unlike any of its turns and mirror images."""
    image = Image.new("RGB", (128, 96), (90, 140, 200))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 64, 128, 96), (50, 130, 60))
    draw.ellipse((8, 8, 48, 44), (230, 210, 80))
    draw.rectangle((84, 36, 116, 84), (170, 60, 50))
    return image.filter(ImageFilter.GaussianBlur(2)).resize((width, height))


def saved(image, kind, **options):
    file = io.BytesIO()
    if kind == "HEIC":
        encoder = {"preset": "ultrafast"}
        pillow_heif.from_pillow(image).save(file, quality=80, enc_params=encoder, **options)
    else:
        image.save(file, kind, **{"quality": 95} | options if kind != "TIFF" else options)
    return file.getvalue()


def turned(image, kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = image.transpose(STORED[orientation]) if orientation > 1 else image
    return saved(stored, kind, exif=exif.tobytes())


def without_huffman_tables(jpeg):
    """As a webcam sends its frames."""
    while (at := jpeg.find(b"\xff\xc4", 0, jpeg.index(b"\xff\xda"))) >= 0:
        jpeg = jpeg[:at] + jpeg[at + 2 + int.from_bytes(jpeg[at + 2 : at + 4]) :]
    return jpeg


def huge_jpeg(colour="red", width=16_320, height=12_240):
    """200 megapixels of one colour. After a restart marker, every row of blocks is the same."""
    data = saved(Image.new("RGB", (width, 32), colour), "JPEG", restart_marker_rows=1)
    head, _, row = data[:-2].partition(b"\xff\xd0")
    at = head.index(b"\xff\xc0") + 5
    rows = (bytes([0xFF, 0xD0 + number % 8]) + row for number in range(height // 16 - 1))
    return b"".join([head[:at], height.to_bytes(2), head[at + 2 :], *rows, data[-2:]])


def deep(image, white, dtype):
    return Image.fromarray((np.asarray(image.convert("L")) * (white / 255)).astype(dtype))


def with_more_frames(image, kind, **options):
    """The later frames are the larger, so half the file still holds all of the first."""
    noise = np.random.default_rng(0).integers(0, 256, (3, image.height, image.width, 3), np.uint8)
    frames = [Image.fromarray(frame) for frame in noise]
    return saved(image, kind, save_all=True, append_images=frames, **options)


FORMS = {
    "jpeg": lambda image: saved(image, "JPEG"),
    "jpeg gray": lambda image: saved(image.convert("L"), "JPEG"),
    "jpeg cmyk": lambda image: saved(image.convert("CMYK"), "JPEG"),
    "jpeg progressive": lambda image: saved(image, "JPEG", progressive=True),
    "jpeg webcam": lambda image: without_huffman_tables(saved(image, "JPEG")),
    "jpeg mpo": lambda image: with_more_frames(image, "MPO"),
    "png": lambda image: saved(image, "PNG"),
    "png palette": lambda image: saved(image.quantize(), "PNG"),
    "png alpha": lambda image: saved(image.convert("RGBA"), "PNG"),
    "png 16-bit gray": lambda image: saved(deep(image, 65535, np.uint16), "PNG"),
    "png animated": lambda image: with_more_frames(image, "PNG"),
    "webp": lambda image: saved(image, "WEBP"),
    "webp lossless": lambda image: saved(image, "WEBP", lossless=True, quality=0),
    "webp animated": lambda image: with_more_frames(image, "WEBP"),
    "gif": lambda image: saved(image, "GIF"),
    "gif animated": lambda image: with_more_frames(image, "GIF"),
    "bmp": lambda image: saved(image, "BMP"),
    "bmp palette": lambda image: saved(image.quantize(), "BMP"),
    "tiff": lambda image: saved(image, "TIFF"),
    "tiff big": lambda image: saved(image, "TIFF", big_tiff=True),
    "tiff lzw": lambda image: saved(image, "TIFF", compression="tiff_lzw"),
    "tiff pages": lambda image: with_more_frames(image, "TIFF"),
    "tiff 16-bit gray": lambda image: saved(deep(image, 65535, ">u2"), "TIFF"),
    "tiff 32-bit gray": lambda image: saved(deep(image, 65535, np.int32), "TIFF"),
    "tiff float gray to 1": lambda image: saved(deep(image, 1, np.float32), "TIFF"),
    "tiff float gray to 255": lambda image: saved(deep(image, 255, np.float32), "TIFF"),
    "heic": lambda image: saved(image, "HEIC"),
    "avif": lambda image: saved(image, "AVIF", speed=10),
    "avif animated": lambda image: with_more_frames(image, "AVIF", speed=10),
}


def seen(source, preprocess=PLAIN):
    """The pixels that a model is given."""
    info = TensorInfo("x", (1, *preprocess.size, 3), "uint8")
    return to_tensor(decode(source, preprocess), preprocess, info)[0].astype(int)


def distance(source, clean, preprocess=PLAIN):
    """The mean difference in grey levels. A wrong turn of the scene gives over 20."""
    return np.abs(seen(source, preprocess) - seen(clean, preprocess)).mean()
