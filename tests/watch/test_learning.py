"""What the inbox asks about and keeps, and which photos are held back from teaching."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from convlet.errors import ConvletError
from convlet_watch.config.schema import InboxConfig
from convlet_watch.learning import inbox as inboxes
from convlet_watch.learning.choosing import LabelledEmbeddings, reason_to_ask
from convlet_watch.learning.photos import INBOX, REMOVED, SKIPPED, PhotoStore, StoredPhoto, place_of
from convlet_watch.learning.split import Split
from convlet_watch.sensors.updating import Observation
from convlet_watch.server.client import Answer


def at(degrees):
    return np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], np.float32)


def observation(embedding, label="open", doubtful=False, contradicts_state=False, photo=b"jpeg"):
    answer = Answer(label, 0.5, False, embedding, "v1")
    return Observation("gate", photo, answer, doubtful, contradicts_state)


@pytest.mark.parametrize("spread", [1, 0.2])
@pytest.mark.parametrize(
    ("degrees", "kind", "reason"),
    [
        (-25, {}, None),
        (-25, {"doubtful": True}, "doubtful"),
        (-25, {"label": "unknown"}, "unknown"),
        (-25, {"contradicts_state": True}, "change"),
        (-40, {}, "unfamiliar"),
        (-5, {"doubtful": True}, None),
        (95, {"doubtful": True}, None),
    ],
)
def test_reasons_to_ask_do_not_depend_on_how_a_base_spreads_photos(spread, degrees, kind, reason):
    labelled, asked = LabelledEmbeddings.of([[at(0)], [at(40 * spread)]]), [at(100 * spread)]
    assert reason_to_ask(observation(at(degrees * spread), **kind), labelled, asked) == reason


@pytest.mark.parametrize(
    ("limits", "kept"), [({"photos": 3}, 3), ({"megabytes": 0.0025}, 2), ({"photos": 0}, 0)]
)
def test_the_inbox_keeps_the_newest_and_deletes_nothing_labelled(
    tmp_path, monkeypatch, limits, kept
):
    monkeypatch.setattr(inboxes, "_PAUSE_WHEN_FULL", 0)
    photos, directions = PhotoStore(tmp_path, "gate"), np.eye(8, dtype=np.float32)
    labelled = [photos.add(place, bytes(5000), "example") for place in (place_of("a"), REMOVED)]
    photos.add(SKIPPED, bytes(1000), "change")

    async def embed(model, files):
        return [directions[file[0]] for file in files]

    async def offer_all():
        client = SimpleNamespace(version=lambda model: "v1", embed=embed)
        inbox = inboxes.Inbox("gate", photos, client, lambda: InboxConfig(**limits))
        for number in 1, 2, 2, 3, 4, 5, 5, 0:
            inbox.offer(
                observation(directions[number], doubtful=True, photo=bytes([number]) * 1000)
            )
        running = asyncio.create_task(inbox.run())
        while not inbox._observations.empty():  # the last is like a labelled one, and not kept
            await asyncio.sleep(0.01)
        running.cancel()

    asyncio.run(offer_all())
    assert [photo.path.read_bytes()[0] for photo in photos.at(INBOX)] == [*range(6 - kept, 6)]
    assert len(photos.at(SKIPPED)) == (kept == 0)
    assert all(photo.path.exists() for photo in labelled)


def test_a_photo_that_can_never_fit_does_not_empty_the_inbox(tmp_path):
    photos = PhotoStore(tmp_path, "gate")
    waiting = photos.add(INBOX, bytes(500), "change")
    inbox = inboxes.Inbox("gate", photos, None, lambda: InboxConfig(megabytes=0.001))
    with pytest.raises(OSError, match="larger than"):
        inbox._keep(bytes(1001), "change")
    assert photos.at(INBOX) == [waiting]


def test_a_state_without_photos_is_removed_and_its_other_files_are_kept(tmp_path):
    photos = PhotoStore(tmp_path, "gate")
    photos.add_state("ajar")
    (photos.labelled_folder / "ajar/.DS_Store").touch()
    photos.remove_state("ajar")
    assert photos.states() == photos.at(REMOVED) == []
    assert len(list(tmp_path.rglob(".DS_Store"))) == 1


def test_a_move_overwrites_nothing_and_stays_in_its_folders(tmp_path):
    photos = PhotoStore(tmp_path, "..")
    for state in "a", "b":
        photos.add_state(state)
        (tmp_path / "photos/%2E." / state / "1.jpg").write_text(state)
    photos.move("1.jpg", place_of("a"), place_of("b"))
    assert sorted(photo.path.read_text() for photo in photos.at(place_of("b"))) == ["a", "b"]
    (tmp_path / "watch.toml").touch()
    for name in "../../../watch.toml", str(tmp_path / "watch.toml"), "", "\0":
        with pytest.raises(ConvletError, match="no longer there"):
            photos.path(place_of("a"), name)
    with pytest.raises(ConvletError, match="not skipped"):
        photos.move("1.jpg", place_of("b"), SKIPPED)
    with pytest.raises(ConvletError, match="still has photos"):
        photos.remove_state("b")


def test_no_photo_is_held_back_once_it_has_been_learnt():
    split, ever_learnt = Split(), set()
    for count, held in (3, 0), (4, 0), (5, 0), (7, 1), (20, 4), (21, 4), (500, 30):
        photos = [StoredPhoto(f"{n}.jpg", Path(f"{n}.jpg"), 1) for n in range(count)]
        split = split.updated({"open": photos})
        assert len(split.held) == held and len(split.learnt) == count - held
        assert ever_learnt.isdisjoint(split.held) and photos[-1].identity in split.learnt
        ever_learnt |= split.learnt.keys()
    assert split.differences({"open": photos[2:], "shut": photos[:1]}) == 2
