"""All that the page shows, in one answer that it asks for every second."""

import asyncio
import time
from dataclasses import asdict
from typing import Any

from convlet_watch.cameras.camera import Camera
from convlet_watch.learning.photos import INBOX
from convlet_watch.sensors.sensor import Sensor
from convlet_watch.watcher import ModelParts, Watcher


async def overview(watcher: Watcher) -> dict[str, Any]:
    models = [await asyncio.to_thread(_model, *each) for each in watcher.models().items()]
    broker = watcher.publisher and watcher.publisher.problem
    return {
        "problems": [
            text for text in (watcher.config_error, watcher.client.problem, broker) if text
        ],
        "cameras": [_camera(camera) for camera in watcher.cameras.values()],
        "sensors": [_sensor(sensor) for sensor in watcher.sensors.values()],
        "models": models,
    }


def _camera(camera: Camera) -> dict[str, Any]:
    return {"name": camera.name, "problem": camera.problem, "frames": camera.frames}


def _sensor(sensor: Sensor) -> dict[str, Any]:
    answer = sensor.answer
    return {
        **sensor.reading(),
        **sensor.config.model_dump(include={"camera", "crop", "threshold"}),
        "name": sensor.name,
        "model": sensor.model,
        "crop_frame": sensor.crop_frame,
        "problem": sensor.problem,
        "answer": answer and {"label": answer.label, "score": answer.score},
        "history": list(sensor.history),
    }


def _model(name: str, model: ModelParts) -> dict[str, Any]:
    labelled, job = model.photos.labelled(), model.teacher.job
    return {
        "name": name,
        "states": [{"name": state, "photos": len(photos)} for state, photos in labelled.items()],
        "inbox": [photo.name for photo in model.photos.at(INBOX)],
        "problem": model.inbox.problem,
        "untaught": model.teacher.last_split(labelled).differences(labelled),
        "job": job and asdict(job) | {"seconds": time.time() - job.started},
        "versions": model.teacher.versions(),
    }
