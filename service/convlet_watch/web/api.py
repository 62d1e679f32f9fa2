"""What the page can ask for and do. It can neither read nor set a camera's source."""

import asyncio
import itertools
import json
from collections.abc import Mapping
from typing import Any, TypeVar

from fastapi import APIRouter
from pydantic import Field
from starlette.responses import FileResponse, Response

from convlet.errors import ConvletError
from convlet_watch.cameras.frame import Frame
from convlet_watch.config.parsing import escape_variables
from convlet_watch.config.schema import Count, Crop, Name, Table
from convlet_watch.learning.photos import REMOVED, PhotoStore, place_of
from convlet_watch.watcher import Watcher
from convlet_watch.web.overview import overview

T = TypeVar("T")

_FRAMES_KEPT = 6  # of each camera


class SensorRequest(Table):
    name: Name


class SensorRegion(SensorRequest):
    crop: Crop | None
    crop_frame: tuple[Count, Count] | None


class NewSensor(SensorRegion):
    camera: Name
    model: Name | None = None
    states: list[Name] = Field([], max_length=100)


class ExampleRequest(Table):
    sensor: Name
    state: Name
    frame: int


class ModelRequest(Table):
    model: Name


class StateRequest(ModelRequest):
    state: Name


class Move(ModelRequest):
    name: str
    old: str
    new: str


class Rollback(ModelRequest):
    number: Count


class ShownFrames:
    """The last frames that went to a page. An example is cut from the one that a person saw."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._frames: dict[str, dict[int, Frame]] = {}

    def add(self, camera: str, frame: Frame) -> int:
        frames, number = self._frames.setdefault(camera, {}), next(self._numbers)
        frames[number] = frame
        if len(frames) > _FRAMES_KEPT:
            del frames[min(frames)]
        return number

    def get(self, camera: str, number: int) -> Frame:
        if frame := self._frames.get(camera, {}).get(number):
            return frame
        raise ConvletError("That picture has gone by. Try again.")


def routes(watcher: Watcher) -> APIRouter:
    router, shown = APIRouter(), ShownFrames()

    def photos_of(model: str) -> PhotoStore:
        return _named(watcher.models(), "model", model).photos

    def edit_sensor(name: str, keys: Mapping[str, Any] | None) -> None:
        watcher.file.edit({("sensors", name): keys})
        watcher.reload()

    @router.get("/overview")
    async def get_overview() -> Response:
        return _listing(await overview(watcher))

    @router.get("/frame")
    async def get_frame(camera: str) -> Response:
        if not (frame := _named(watcher.cameras, "camera", camera).frame):
            raise ConvletError("The camera is away.")
        number, size = shown.add(camera, frame), "{}x{}".format(*frame.size)
        headers = {"x-frame": str(number), "x-image-size": size}
        return Response(await asyncio.to_thread(frame.preview), 200, headers, "image/jpeg")

    @router.post("/add-sensor")
    async def add_sensor(new: NewSensor) -> None:
        if new.name in watcher.sensors:
            raise ConvletError(f"There is a sensor called {new.name} already.")
        keys = {"camera": escape_variables(new.camera), **_region_keys(new)}
        edit_sensor(new.name, keys | {"model": new.model and escape_variables(new.model)})
        for state in new.states:
            photos_of(new.model or new.name).add_state(state)

    @router.post("/set-region")
    async def set_region(sensor: SensorRegion) -> None:
        _named(watcher.sensors, "sensor", sensor.name)
        edit_sensor(sensor.name, _region_keys(sensor))

    @router.post("/remove-sensor")
    async def remove_sensor(sensor: SensorRequest) -> None:
        """Removes the sensor from watch.toml. Its photos and its model stay."""
        _named(watcher.sensors, "sensor", sensor.name)
        edit_sensor(sensor.name, None)

    @router.post("/add-state")
    async def add_state(new: StateRequest) -> None:
        photos_of(new.model).add_state(new.state)

    @router.post("/remove-state")
    async def remove_state(old: StateRequest) -> None:
        photos_of(old.model).remove_state(old.state)

    @router.post("/take-example")
    async def take_example(example: ExampleRequest) -> Any:
        sensor = _named(watcher.sensors, "sensor", example.sensor)
        frame = shown.get(sensor.config.camera, example.frame)
        [jpeg] = await asyncio.to_thread(frame.cut, [sensor.region(frame.size)])
        model, place = _named(watcher.models(), "model", sensor.model), place_of(example.state)
        if await asyncio.to_thread(model.photos.has, place, jpeg):
            raise ConvletError("This picture is already an example. Wait for a different one.")
        photo = await asyncio.to_thread(model.photos.add, place, jpeg, "example")
        model.teacher.forget_failure()
        return {"name": photo.name}

    @router.get("/photos")
    async def list_photos(model: str) -> Response:
        photos = photos_of(model)
        places = [*map(place_of, photos.states()), REMOVED]
        found = {p: [each.name for each in await asyncio.to_thread(photos.at, p)] for p in places}
        return _listing(found)

    @router.get("/photo")
    async def get_photo(model: str, place: str, name: str) -> Response:
        return FileResponse(photos_of(model).path(place, name), media_type="image/jpeg")

    @router.post("/move-photo")
    async def move_photo(move: Move) -> Any:
        """Labels, skips, corrects and removes, and undoes each of those."""
        photos = photos_of(move.model)
        return {"name": await asyncio.to_thread(photos.move, move.name, move.old, move.new)}

    @router.post("/teach")
    async def teach(asked: ModelRequest) -> None:
        cut = any(s.config.crop for s in watcher.sensors.values() if s.model == asked.model)
        _named(watcher.models(), "model", asked.model).teacher.teach(watcher.config.teach, cut)

    @router.post("/roll-back")
    async def roll_back(asked: Rollback) -> None:
        _named(watcher.models(), "model", asked.model).teacher.roll_back(asked.number)

    return router


def _listing(content: object) -> Response:
    """JSON escaped to ASCII, since the name of a copied-in file need not be UTF-8."""
    return Response(json.dumps(content, default=str), media_type="application/json")


def _region_keys(sensor: SensorRegion) -> dict[str, Any]:
    size = sensor.crop and sensor.crop_frame
    return {"crop": sensor.crop and list(sensor.crop), "crop_frame": size and list(size)}


def _named(things: Mapping[str, T], kind: str, name: str) -> T:
    if name not in things:
        raise ConvletError(f"There is no {kind} called {name:.60}.")
    return things[name]
