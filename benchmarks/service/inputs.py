"""The models and photos that the service's benchmarks use."""

import argparse
import io
import json
from pathlib import Path

from PIL import Image

from tests.data import DATA

LARGE_PHOTO = "images/pixel6pro_12mp_display_p3_ultrahdr.jpg"
QUANTIZED_MOBILENET = "models/tflite/mobilenet_v2_1.0_224_quant.tflite"


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--zoo", type=Path, required=True, help="a folder of <name>.onnx files")
    parser.add_argument("--data", type=Path, default=DATA, help="the test data")
    return parser


def model_folder(folder: Path, onnx_file: Path) -> Path:
    folder.mkdir(parents=True)
    source = json.dumps(str(onnx_file.resolve()))
    manifest = f'format = 1\nsource = {source}\nlabels = "index"\n'
    (folder / "model.toml").write_text(f'{manifest}[preprocess]\npreset = "torchvision"\n')
    return folder


def encode(image: Image.Image, format: str, **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def small_photo(data: Path, name: str = "zebra", format: str = "JPEG") -> bytes:
    """640 x 480, as a webcam sends."""
    with Image.open(data / "photos" / "clear" / f"{name}.jpg") as photo:
        return encode(photo.resize((640, 480)), format, quality=85)
