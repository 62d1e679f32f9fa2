"""Frames from a fixed camera, whose subject is at one edge."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

import convlet
from convlet.image import Preprocess
from convlet.tools.photos import Region
from convlet.tools.teach.framing import LITTLE_SEEN, as_seen, share_seen


def frame(colour, number=0, size=(160, 90)):
    image, file = Image.new("RGB", size, (100 + number,) * 3), io.BytesIO()
    image.paste(colour, (0, 30, 30, 60))
    image.save(file, "PNG")
    return file.getvalue()


@pytest.fixture
def photos(tmp_path):
    for name, colour in (("warm", "red"), ("cold", "blue")):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(6):
            (tmp_path / "photos" / name / f"{number}.png").write_bytes(frame(colour, number))
    return tmp_path / "photos"


@pytest.fixture
def warnings(cli, colours, photos, out):
    def run(*arguments):
        status, _, errors = cli(
            "teach", "--base", colours, "--images", photos, "--out", out, *arguments
        )
        assert status == 0, errors
        return errors

    return run


@pytest.mark.parametrize(("resize", "dropped"), [("18", 50), ("fill", 43)])
def test_a_centre_crop_that_misses_the_subject_is_warned_of(warnings, out, resize, dropped):
    for text in (warnings("--resize", resize), (out / "report.html").read_text()):
        assert f"drops {dropped}% of most photos" in text and "near chance" in text


@pytest.mark.parametrize("framing", [("--crop", "0,30,30,30"), ("--resize", "pad")])
def test_the_framing_stays_in_the_folder(warnings, cli, photos, out, framing):
    assert not warnings("--resize", "18", *framing)
    cli("quantize", out, "--images", photos, "--out", out.with_name("int8"))
    for model in map(convlet.load, (out, out.with_name("int8"))):
        assert [model.classify(frame(c, 3))[0].label for c in ("red", "blue")] == ["warm", "cold"]


def test_photos_that_the_crop_misses_are_skipped_and_named(teach, cli, photos, out):
    (photos / "warm" / "small.png").write_bytes(frame("red", size=(20, 20)))
    assert "160 x 90, but this one is 20 x 20" in teach("--crop", "0,30,30,30")
    assert "small.png: The model's crop" in cli("eval", out, "--images", photos)[1]
    shutil.rmtree(out)
    assert "lies outside the image, which is 160 x 90" in teach("--crop", "200,0,9,9", fails=True)


def resized(photo, size):
    return Image.open(io.BytesIO(photo)).resize(size)


def test_the_crop_follows_the_size_of_the_photo(warnings, photos, out):
    resized(frame("red", 9), (320, 180)).save(photos / "warm" / "large.png")
    assert "taken to be chosen on 160 x 90" in warnings("--crop", "0,30,30,30")
    model = convlet.load(out)
    for size in ((1920, 1080), (96, 54)):
        labels = [model.classify(resized(frame(c), size))[0].label for c in ("red", "blue")]
        assert labels == ["warm", "cold"]
    with pytest.raises(convlet.ConvletError, match=r"160 x 90.*640 x 480"):
        model.classify(resized(frame("red"), (640, 480)))
    assert not warnings("--force", "--crop", "0,60,60,60", "--crop-frame", "320x180")


def test_a_crop_on_photos_of_many_shapes_is_not_scaled(warnings, photos, out):
    for number in range(6):
        (photos / "warm" / f"{number}.png").write_bytes(frame("red", number, (90, 90)))
    assert "several shapes" in warnings("--crop", "0,30,30,30")
    assert "crop_frame" not in (out / "model.toml").read_text()


@pytest.mark.parametrize(
    ("heading", "encoding"), [("file,label,crop", "utf-8"), ("Image,Class Name,Crop", "utf-16")]
)
def test_a_table_teaches_many_regions(teach, cli, photos, out, heading, encoding):
    rows = [f'{p.parent.name}/{p.name},{p.parent.name},"0,30,30,30"' for p in photos.glob("*/*")]
    (table := photos / "labels.csv").write_text("\r\n".join([heading, *rows]), encoding)
    assert "from 12 photos" in teach()
    assert convlet.load(out).classify(frame("blue"))[0].label == "cold"  # the one box is its crop
    rows += [f'warm/{n}.png,wall,"90,0,30,30"' for n in range(6)]
    table.write_text("\n".join([heading, *rows, 'gone.png,wall,"90,0,30,30"']), encoding)
    output = teach("--force", "--images", table)
    assert "3 classes from 18 photos" in output and "gone.png [90,0,30,30]: No such" in output
    assert "crop =" not in (out / "model.toml").read_text()
    assert "top-1 100.0%" in cli("eval", out, "--images", table)[1]
    table.write_text("\n".join([heading, *rows, "cold/0.png,Wall,"]), encoding)
    assert '"wall" and "Wall"' in teach("--force", fails=True)


def test_the_reports_picture_is_the_models_input(photos):
    photo, normalised = Region(photos / "warm" / "0.png"), {"mean": (10, 20, 30), "std": (2, 3, 4)}
    padded = Preprocess((32, 32), "pad", channels="bgr", **normalised)
    seen = np.asarray(as_seen(photo, padded)).tolist()
    assert [seen[0][0], seen[16][2], seen[16][20]] == [[30, 20, 10], [255, 0, 0], [100] * 3]
    assert as_seen(photo, Preprocess((8, 8), "fill", channels="gray")).getcolors() == [
        (64, (100, 100, 100))
    ]
    assert share_seen([photo], padded) == 1
    assert share_seen([photo], Preprocess((90, 90), "fill")) == 90 / 160
    photo.path.write_bytes(frame("red", size=(150, 100)))
    assert share_seen([photo], Preprocess((224, 224), 256)) > LITTLE_SEEN
