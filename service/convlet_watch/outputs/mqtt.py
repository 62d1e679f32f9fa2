"""Keeps the broker's retained messages equal to what `topics.py` says they should be."""

import asyncio
import json
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from convlet_service.logs import log
from convlet_watch.config.schema import MqttConfig
from convlet_watch.files import write_atomically
from convlet_watch.names import as_identifier
from convlet_watch.outputs.topics import OFFLINE, ONLINE, retained, status_topic
from convlet_watch.sensors.sensor import Reading

_KEEPALIVE, _MAX_PAUSE = 10, 8  # seconds
_RECORD = ".announced.json"  # our topics, so that a sensor removed between runs is withdrawn too


class Publisher:
    def __init__(
        self, config: MqttConfig, folder: Path, readings: Callable[[], Iterable[Reading]]
    ) -> None:
        self.config, self._readings, self._record = config, readings, folder / _RECORD
        self.problem: str | None = "Connecting to the MQTT broker."
        self._sent: dict[str, str] = {}
        self._announced: list[str] = []
        with suppress(OSError, ValueError):
            self._announced = json.loads(self._record.read_bytes())
        # With the same id, a broker ends our dead connection before it accepts the new one.
        # Otherwise the old one's last will could arrive after we have said that we are back.
        identity = "convlet" + as_identifier(f"{socket.gethostname()} {folder}")[-9:]
        self._client = Client(CallbackAPIVersion.VERSION2, client_id=identity)

    async def run(self) -> None:
        """Stays connected until it is cancelled. The library reconnects, in a thread of its own."""
        config, client = self.config, self._client
        on_loop = asyncio.get_running_loop().call_soon_threadsafe

        def on_connect(_client: Client, _data: Any, _flags: Any, code: ReasonCode, _: Any) -> None:
            on_loop(self._connected, code)

        def on_message(_client: Client, _data: Any, message: MQTTMessage) -> None:
            if message.payload == ONLINE.encode() and not message.retain:
                on_loop(self._announce)  # Home Assistant has started

        def on_failure(*_: Any) -> None:
            on_loop(self._lost)

        client.on_connect, client.on_message = on_connect, on_message
        client.on_connect_fail = client.on_disconnect = on_failure
        if config.username:
            client.username_pw_set(config.username, config.password)
        if config.tls:
            client.tls_set()
        client.will_set(status_topic(config), OFFLINE, qos=1, retain=True)
        client.reconnect_delay_set(1, _MAX_PAUSE)
        client.connect_async(config.host, config.port or (8883 if config.tls else 1883), _KEEPALIVE)
        client.loop_start()
        try:
            await asyncio.Future()
        finally:
            client.on_connect = client.on_message = None
            client.on_connect_fail = client.on_disconnect = None
            # The broker does not send the last will after an orderly disconnection.
            client.publish(status_topic(config), OFFLINE, retain=True)
            client.disconnect()
            await asyncio.to_thread(client.loop_stop)

    def publish(self) -> None:
        """Sends what has changed. Nothing is queued while disconnected: it would be stale."""
        if self.problem:
            return
        messages = retained(self.config, self._readings())
        for topic in self._announced:
            if topic not in messages:
                self._client.publish(topic, None, qos=1, retain=True)
        for topic, payload in messages.items():
            if payload is not None and payload != self._sent.get(topic):
                self._client.publish(topic, payload, retain=True)
        self._sent = {topic: payload for topic, payload in messages.items() if payload is not None}
        if self._announced != list(messages):
            self._announced = list(messages)
            with suppress(OSError):  # a full disk must not silence the sensors
                write_atomically(self._record, json.dumps(self._announced, indent=1).encode())

    def _connected(self, code: ReasonCode) -> None:
        if code.is_failure:
            return self._note(f"The MQTT broker refuses us: {code}.")
        self.problem = None
        log.info("Connected to the MQTT broker.")
        self._client.subscribe(f"{self.config.discovery_prefix}/status")
        self._announce()

    def _announce(self) -> None:
        self._sent = {}
        self.publish()

    def _lost(self) -> None:
        if "refuses" not in (self.problem or ""):  # a refusal is followed by a disconnection
            over = " over TLS with a trusted certificate" * self.config.tls
            self._note(f"The MQTT broker at {self.config.host} cannot be reached{over}.")

    def _note(self, problem: str) -> None:
        if problem != self.problem:
            log.warning(problem)
        self.problem = problem
