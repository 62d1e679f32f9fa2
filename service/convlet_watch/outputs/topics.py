"""What the broker should hold for the sensors, in the form of Home Assistant's discovery."""

import json
from collections.abc import Iterable

from convlet.system.version import convlet_version
from convlet_watch.config.schema import MqttConfig
from convlet_watch.names import as_identifier, as_topic
from convlet_watch.sensors.sensor import Reading

ONLINE, OFFLINE = "online", "offline"
_VERSION = convlet_version()


def status_topic(config: MqttConfig) -> str:
    return f"{config.prefix}/status"


def retained(config: MqttConfig, readings: Iterable[Reading]) -> dict[str, str | None]:
    """The payload of each of our topics, or None to leave it as it is.

    In the order of sending: nothing is called available before its state is up to date.
    """
    messages: dict[str, str | None] = {}
    node = as_identifier(config.prefix)
    for reading in readings:
        name, identifier = reading["id"], as_identifier(reading["id"])
        state, availability = (
            f"{config.prefix}/{as_topic(name)}/{leaf}" for leaf in ("state", "availability")
        )
        announcement = {
            "name": name,
            "unique_id": f"{node}.{identifier}",
            "state_topic": state,
            "availability": [{"topic": status_topic(config)}, {"topic": availability}],
            "availability_mode": "all",
            "icon": "mdi:cctv",
            "device": {"identifiers": [f"convlet.{node}"], "name": config.prefix.capitalize()},
            "origin": {"name": "Convlet", "sw_version": _VERSION},
        }
        discovery = f"{config.discovery_prefix}/sensor/{node}/{identifier}/config"
        messages[discovery] = json.dumps(announcement)
        messages[state] = reading["state"]
        # Until there is a state, the broker may still hold one from an earlier run.
        known = reading["available"] and reading["state"] is not None
        messages[availability] = ONLINE if known else OFFLINE
    return messages | {status_topic(config): ONLINE}
