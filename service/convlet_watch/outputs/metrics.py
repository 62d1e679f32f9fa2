"""Prometheus metrics, read off the parts at each scrape."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from convlet_watch.cameras.camera import Camera
from convlet_watch.outputs.mqtt import Publisher
from convlet_watch.sensors.sensor import Sensor


def camera_metrics(cameras: Iterable[Camera]) -> Iterator[Metric]:
    each = {(camera.name,): camera for camera in cameras}
    up = {key: camera.problem is None for key, camera in each.items()}
    yield _family("camera_up", "1 while it gives frames.", "camera", up)
    frames = {key: camera.frames for key, camera in each.items()}
    yield _family("frames_total", "Frames taken.", "camera", frames)
    failures = {key: camera.failures for key, camera in each.items()}
    yield _family("camera_failures_total", "Tries that gave no frame.", "camera", failures)


def sensor_metrics(sensors: Iterable[Sensor]) -> Iterator[Metric]:
    each = {(sensor.name,): sensor for sensor in sensors}
    available = {key: sensor.problem is None for key, sensor in each.items()}
    yield _family("sensor_available", "1 while it can be read.", "sensor", available)
    states = {(s.name, s.state): 1 for s in each.values() if s.state and not s.problem}
    yield _family("sensor_state", "1 for its state, while it is available.", "sensor state", states)
    scores = {key: sensor.answer.score for key, sensor in each.items() if sensor.answer}
    yield _family("sensor_score", "The score of its newest answer.", "sensor", scores)
    changes = {key: sensor.changes for key, sensor in each.items()}
    yield _family("state_changes_total", "Changes of state.", "sensor", changes)
    regions = {(s.name, "classified"): s.classified for s in each.values()}
    regions |= {(s.name, "unchanged"): s.unchanged for s in each.values()}
    yield _family("regions_total", "Regions looked at.", "sensor result", regions)


def other_metrics(
    server_up: bool, publisher: Publisher | None, inboxes: Mapping[str, int]
) -> Iterator[Metric]:
    yield _family("server_up", "1 while the server answers.", "", {(): server_up})
    connected = {(): publisher.problem is None} if publisher else {}
    yield _family("mqtt_connected", "1 while the broker is connected.", "", connected)
    waiting = {(model,): count for model, count in inboxes.items()}
    yield _family("inbox_photos", "Photos that wait for a label.", "model", waiting)


def _family(name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> Metric:
    """`values` has a tuple of label values for each sample."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"convlet_watch_{name}", meaning, labels=labels.split())
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family
