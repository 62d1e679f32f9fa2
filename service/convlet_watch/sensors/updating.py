"""Updates a camera's sensors from one frame, classifying only the regions that changed."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from convlet.image.regions import Box
from convlet_watch.cameras.frame import Frame, Thumbnail
from convlet_watch.config.schema import SensorConfig
from convlet_watch.errors import Unavailable
from convlet_watch.sensors.sensor import Sensor
from convlet_watch.server.client import MAX_BATCH, Answer, Client


@dataclass(frozen=True)
class Observation:
    """A region that has been classified."""

    model: str
    photo: bytes
    answer: Answer
    doubtful: bool
    contradicts_state: bool  # a change of state has begun, or the model is wrong


@dataclass
class _Changed:
    sensor: Sensor
    config: SensorConfig  # at the time of the frame
    box: Box | None
    thumbnail: Thumbnail
    photo: bytes = b""


async def update_sensors(
    frame: Frame,
    sensors: Iterable[Sensor],
    client: Client,
    on_observation: Callable[[Observation], None],
) -> None:
    """The regions that have changed go to the server, in one request for each model."""
    changed = [found for sensor in sensors if (found := _if_changed(frame, sensor, client))]
    if not changed:
        return
    photos = await asyncio.to_thread(frame.cut, [region.box for region in changed])
    batches = defaultdict[tuple[str, bool], list[_Changed]](list)
    for region, photo in zip(changed, photos, strict=True):
        region.photo = photo
        batches[region.sensor.model, region.box is not None].append(region)

    async def classify(model: str, cut: bool, batch: list[_Changed]) -> None:
        try:
            answers = await client.classify(model, [region.photo for region in batch], cut)
        except Unavailable as error:
            for region in batch:
                region.sensor.mark_unavailable(str(error))
            return
        for region, answer in zip(batch, answers, strict=True):
            sensor = region.sensor
            if sensor.config == region.config:
                doubtful = answer.score < sensor.config.threshold
                contradicts_state = sensor.state not in (None, answer.label)
                sensor.take_answer(answer, region.thumbnail, frame.size)
                on_observation(
                    Observation(model, region.photo, answer, doubtful, contradicts_state)
                )

    await asyncio.gather(
        *(
            classify(model, cut, batch[start : start + MAX_BATCH])
            for (model, cut), batch in batches.items()
            for start in range(0, len(batch), MAX_BATCH)
        )
    )


def _if_changed(frame: Frame, sensor: Sensor, client: Client) -> _Changed | None:
    try:
        box, version = sensor.region(frame.size), client.version(sensor.model)
    except Unavailable as error:
        sensor.mark_unavailable(str(error))
        return None
    thumbnail = frame.thumbnail(box or frame.whole)
    if sensor.repeat_answer(thumbnail, version):
        return None
    return _Changed(sensor, sensor.config, box, thumbnail)
