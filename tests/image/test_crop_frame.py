"""A model's own crop, on photos of another size than it was chosen on."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from convlet.backends.interface import TensorInfo
from convlet.image import BadRegion, Box, Preprocess, RawFrame, decode, to_tensor
from tests.image.samples import PLAIN, saved, scene, seen, turned

FIXED = PLAIN.with_crops([Box(760, 200, 320, 320)])
SCALED = replace(FIXED, crop_frame=(1280, 720))
EXPECTED = seen(scene(1280, 720), FIXED)


@pytest.mark.parametrize("size", [(1280, 720), (1920, 1080), (1920, 1088), (854, 480), (640, 368)])
def test_another_size_of_the_same_shape(size):
    photo = scene(*size)
    for source in (photo, saved(photo, "JPEG"), turned(photo, "JPEG", 6)):
        assert np.abs(seen(source, SCALED) - EXPECTED).mean() < 2
    frame = RawFrame(*size, "rgb").view(photo.tobytes())
    x = to_tensor(frame, SCALED, TensorInfo("x", (32, 32, 3), "uint8"))
    assert np.abs(x - EXPECTED).mean() < 2


@pytest.mark.parametrize(
    ("size", "reduction"), [((320, 180), 1), ((640, 360), 2), ((1920, 1080), 8)]
)
def test_the_scaled_box_decides_a_jpegs_reduction(size, reduction):
    assert decode(saved(scene(*size), "JPEG"), SCALED).reduction == reduction
    assert SCALED.reduction(*size) == SCALED.reduction(*size[::-1]) == reduction


@pytest.mark.parametrize("size", [(1280, 960), (1280, 800), (720, 1280)])
def test_another_shape_is_refused_with_both_sizes(size):
    with pytest.raises(BadRegion, match="1280 x 720, but this one is {} x {}".format(*size)):
        seen(saved(scene(*size), "JPEG"), SCALED)


def test_a_requests_own_boxes_are_in_its_own_pixels():
    assert SCALED.with_crops([]) == SCALED
    assert SCALED.with_crops(FIXED.crops) == FIXED


def test_crop_frame_affects_the_version_only_if_it_is_set():
    assert str(Preprocess((8, 8))) == (
        "Preprocess(size=(8, 8), resize='stretch', interpolation='bilinear', channels='rgb', "
        "mean=None, std=None, reduced_decode=True, layout='nchw')"
    )
    assert str(SCALED) == f"{str(FIXED)[:-1]}, crop_frame=(1280, 720))"
    assert Preprocess(**json.loads(json.dumps(asdict(SCALED)))) == SCALED
