"""Videos and folders as cameras, and how little of a stream is decoded."""

import asyncio
from contextlib import aclosing
from types import SimpleNamespace

import av
import psutil
import pytest
from PIL import Image

from convlet_watch.cameras import decoder, snapshots, stills, streams
from convlet_watch.cameras.camera import Camera
from convlet_watch.cameras.frame import Frame
from convlet_watch.config.schema import CameraConfig
from convlet_watch.errors import CameraError
from tests.watch.cameras import h264_stream, scene


def colours(pictures, enough):
    """The strongest channel of each picture, until they are `enough`."""

    async def collect():
        seen = ""
        async with asyncio.timeout(120), aclosing(pictures):
            async for picture in pictures:
                frame = Frame(picture)
                seen += "rgb"[frame.thumbnail(frame.whole).mean((0, 1)).argmax()]
                if enough(seen):
                    return seen

    return asyncio.run(collect())


def test_a_folder_plays_in_order_and_again_past_bad_files(tmp_path):
    files = {"1.JPG": scene("red", "red"), "2.jpg": b"", "3.jpg": scene("blue"), "._3.jpg": b"x"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert colours(stills.pictures(tmp_path), lambda seen: len(seen) == 5) == "rbrbr"


@pytest.mark.parametrize(("name", "every"), [("clip.mp4", 0.01), ("clip.mkv", 5)])
def test_a_video_with_reordered_frames_plays_again_and_again(tmp_path, name, every):
    with av.open(tmp_path / name, "w") as output:
        stream = h264_stream(output, (64, 48), 25, 6, tune="film", preset="fast", bf="2")
        for colour in ["red"] * 6 + ["blue"] * 6:
            output.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48), colour))))
        output.mux(stream.encode())
    seen = colours(streams.pictures(str(tmp_path / name), every), lambda seen: "br" in seen)
    assert set(seen) == {"r", "b"}


def test_a_decoder_that_hangs_is_killed(camera, monkeypatch):
    decoders = []

    def suspend(seen):
        found = psutil.Process().children()
        decoders.extend(
            each for each in found if decoder.__name__ in str(each.as_dict(["cmdline"]))
        )
        decoders[0].suspend()
        monkeypatch.setattr(streams, "_TIMEOUT", 0.2)

    with pytest.raises(CameraError, match="gave no picture"):
        colours(streams.pictures(camera.url("mjpeg"), 1), suspend)
    assert not decoders[0].is_running()


def test_what_is_wrong_with_a_source_is_named(tmp_path, camera):
    (tmp_path / "notes.txt").write_text("no video")
    sources = {
        "no readable JPEG": stills.pictures(tmp_path),
        "Invalid data|no video": streams.pictures(str(tmp_path / "notes.txt"), 1),
        "wants a login": snapshots.pictures(camera.url("basic/snapshot"), 1),
        "refuses the user name": snapshots.pictures(camera.url("digest/snapshot", "admin:no"), 1),
    }
    for message, pictures in sources.items():
        with pytest.raises(CameraError, match=message):
            colours(pictures, bool)


def test_a_missing_path_is_named_and_is_only_an_offline_camera(tmp_path):
    camera = Camera("drive", CameraConfig(source="absent"), tmp_path)

    async def run_until_offline():
        offline = asyncio.Event()
        running = asyncio.create_task(camera.run(None, offline.set))
        await asyncio.wait_for(offline.wait(), 60)
        running.cancel()

    asyncio.run(run_until_offline())
    assert camera.problem == f"There is no file or folder at {tmp_path / 'absent'}."


def test_a_camera_that_asks_for_no_login_is_sent_no_password(camera):
    with pytest.raises(CameraError, match="asks for no login"):
        colours(snapshots.pictures(camera.url("locked/snapshot", "admin:secret"), 1), bool)
    assert camera.logins == ["locked "]


@pytest.mark.parametrize(
    ("keyframe_every", "every", "decoded"),
    [(1, 2, 10), (2, 2, 10), (10, 5, 2 * 53), (10, 1, 2 * 93)],
)
def test_only_what_a_picture_depends_on_is_decoded(monkeypatch, keyframe_every, every, decoded):
    """Of 200 packets in twenty seconds. Pictures are wanted just after each whole second."""
    now, counts = 0, []
    monkeypatch.setattr(decoder, "time", SimpleNamespace(monotonic=lambda: now))
    packets = decoder.Packets(every)
    for number in range(400):
        now, is_keyframe = number / 10, number % (10 * keyframe_every) == 0
        packets.add(SimpleNamespace(is_keyframe=is_keyframe, is_corrupt=False, size=1, time=now))
        if number % (10 * every) == 2:
            taken, _ = packets.take()
            assert now - taken[-1].time < 0.5
            counts += [len(taken)] * (number >= 200)
    assert sum(counts) == decoded
