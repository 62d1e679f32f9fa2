"""Creates the cameras, sensors and outputs that watch.toml describes, and follows its edits."""

import asyncio
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from convlet.errors import ConvletError
from convlet_service.logs import log
from convlet_watch.cameras.camera import Camera
from convlet_watch.cameras.frame import Frame
from convlet_watch.config.file import ConfigFile
from convlet_watch.config.schema import Config
from convlet_watch.learning.inbox import Inbox
from convlet_watch.learning.photos import PhotoStore
from convlet_watch.learning.teacher import Teacher
from convlet_watch.outputs.lines import print_change
from convlet_watch.outputs.mqtt import Publisher
from convlet_watch.sensors.sensor import Reading, Sensor
from convlet_watch.sensors.updating import Observation, update_sensors
from convlet_watch.server import local
from convlet_watch.server.client import Client
from convlet_watch.tasks import Tasks, Work

_FILE_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class ModelParts:
    photos: PhotoStore
    inbox: Inbox
    teacher: Teacher


class Watcher:
    def __init__(self, folder: Path, config: Config, key: str | None) -> None:
        self.folder, self.file, self.config, self._key = folder, ConfigFile(folder), config, key
        self.config_error: str | None = None  # meanwhile the last valid config stays in use
        self.client = Client()
        self.cameras: dict[str, Camera] = {}
        self.sensors: dict[str, Sensor] = {}
        self.publisher: Publisher | None = None
        self._models: dict[
            str, ModelParts
        ] = {}  # also those no longer in use, which may be teaching
        self._teaching_lock = asyncio.Lock()
        self._tasks = Tasks()

    async def run(self) -> None:
        """Runs everything, and reloads watch.toml when it changes, until it is cancelled."""
        async with self._tasks:
            self._apply(self.config)
            loaded, seen = None, self.file.stamp()
            while True:
                await asyncio.sleep(_FILE_POLL_SECONDS)
                before, seen = seen, self.file.stamp()
                if seen == before != loaded:  # unchanged for one poll, so not half written
                    loaded = seen
                    self.reload()

    def reload(self) -> None:
        try:
            config = self.file.read()
        except ConvletError as error:
            self.config_error = f"{error} Its last good content holds meanwhile."
            log.warning(self.config_error)
        else:
            self.config_error = None
            self._apply(config)

    def readings(self) -> list[Reading]:
        return [sensor.reading() for sensor in self.sensors.values()]

    def models(self) -> dict[str, ModelParts]:
        return {sensor.model: self._models[sensor.model] for sensor in self.sensors.values()}

    def _apply(self, config: Config) -> None:
        """Starts and stops parts to match `config`. Unchanged parts keep running."""
        self.config = config
        self._apply_sensors()
        self._apply_cameras()
        if not config.mqtt:
            self.publisher = None
        elif not self.publisher or self.publisher.config != config.mqtt:
            self.publisher = Publisher(config.mqtt, self.folder, self.readings)
        if config.server:
            self.client.address, self.client.key = config.server, self._key

        # A part that has been replaced has a new key, so its old work ends.
        work: dict[object, Work] = {self.client: self.client.follow_models}
        if not config.server:
            work["server"] = partial(local.serve, self.folder / "models", self.client)
        if self.publisher:
            work[self.publisher] = self.publisher.run
            self.publisher.publish()
        for camera in self.cameras.values():
            on_frame, on_offline = (
                partial(self._on_frame, camera),
                partial(self._on_offline, camera),
            )
            work[camera] = partial(camera.run, on_frame, on_offline)
        work |= {model.inbox: model.inbox.run for model in self._models.values()}
        self._tasks.keep_running(work)

    def _apply_sensors(self) -> None:
        old, sensors = self.sensors, {}
        for name, config in self.config.sensors.items():
            sensors[name] = old.get(name) or Sensor(name, config, self._on_change)
        self.sensors = sensors
        for name, sensor in sensors.items():
            sensor.configure(self.config.sensors[name])
            if sensor.model not in self._models:
                photos = PhotoStore(self.folder, sensor.model)
                inbox = Inbox(sensor.model, photos, self.client, lambda: self.config.inbox)
                teacher = Teacher(sensor.model, self.folder, photos, self._teaching_lock)
                self._models[sensor.model] = ModelParts(photos, inbox, teacher)

    def _apply_cameras(self) -> None:
        old, self.cameras = self.cameras, {}
        for name, config in self.config.cameras.items():
            same = name in old and old[name].config == config
            self.cameras[name] = old[name] if same else Camera(name, config, self.folder)

    def _sensors_of(self, camera: Camera) -> list[Sensor]:
        return [sensor for sensor in self.sensors.values() if sensor.config.camera == camera.name]

    async def _on_frame(self, camera: Camera, frame: Frame) -> None:
        await update_sensors(frame, self._sensors_of(camera), self.client, self._on_observation)

    def _on_offline(self, camera: Camera) -> None:
        for sensor in self._sensors_of(camera):
            sensor.mark_unavailable(f"Its camera is away. {camera.problem}")

    def _on_observation(self, observation: Observation) -> None:
        self._models[observation.model].inbox.offer(observation)

    def _on_change(self, sensor: Sensor) -> None:
        print_change(sensor.reading())
        if self.publisher:
            self.publisher.publish()
