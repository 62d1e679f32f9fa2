"""The estimate from a header against the real peak, in a process of its own."""

import subprocess
import sys

import pytest

from convlet.image import Preprocess, probe
from tests.image.samples import FORMS, saved, scene

PREPROCESS = Preprocess((64, 64))
MEASURE = """
import pathlib, re, sys
from convlet.backends.interface import TensorInfo
from convlet.image import Preprocess, decode, to_tensor

def status(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

def run(path):
    preprocess, info = Preprocess((64, 64)), TensorInfo("x", (1, 3, 64, 64), "float32")
    to_tensor(decode(path, preprocess), preprocess, info)

run(sys.argv[1])  # a small file of the same kind, to load the decoder
before = status("VmRSS")
run(sys.argv[2])
print(status("VmHWM") - before)
"""


def check_estimate(small, large):
    peak = int(subprocess.check_output([sys.executable, "-c", MEASURE, small, large]))
    estimate = probe(large.read_bytes(), PREPROCESS).decode_bytes
    assert peak <= estimate <= 3 * peak + (4 << 20)


@pytest.mark.parametrize(
    "form",
    [
        "jpeg",
        "jpeg progressive",
        "png",
        "png alpha",
        "png 16-bit gray",
        "webp lossless",
        "bmp",
        "tiff lzw",
        "avif",
    ],
)
def test_the_estimate_covers_the_peak(form, tmp_path):
    (tmp_path / "small").write_bytes(FORMS[form](scene()))
    (tmp_path / "large").write_bytes(FORMS[form](scene(2000, 1500)))
    check_estimate(tmp_path / "small", tmp_path / "large")


def test_the_estimate_covers_a_phones_heic(data, tmp_path):
    (tmp_path / "small").write_bytes(FORMS["heic"](scene()))
    check_estimate(tmp_path / "small", data / "images" / "arrow.heic")


def test_reduced_scale_lowers_the_estimate():
    data = saved(scene(2000, 1500), "JPEG")
    assert probe(data, PREPROCESS).decode_bytes < 3_000_000 < 12_000_000 < probe(data).decode_bytes
