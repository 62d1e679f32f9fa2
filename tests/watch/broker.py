"""A real mosquitto on loopback, and mosquitto's own client to see what it holds."""

import os
import shutil
import subprocess
import threading

import pytest

from tests.deploy.tools import free_port, listens, need, run
from tests.service.harness import wait_for

USER, PASSWORD = "home", "s3cret-mqtt"


class Broker:
    """It forgets everything when it is stopped. `messages` has all that it has ever passed on."""

    def __init__(self, folder):
        self._program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        need("mosquitto_sub", "mosquitto_pub", "mosquitto_passwd")
        if not self._program:
            pytest.skip("mosquitto is not installed")
        self.port, self._file = free_port(), folder / "mosquitto.conf"
        self.config = {"port": self.port, "username": USER, "password": PASSWORD}
        self._login = ["-h", "127.0.0.1", "-p", str(self.port), "-u", USER, "-P", PASSWORD]
        self.messages, self.retained = [], {}
        run("mosquitto_passwd", "-b", "-c", folder / "passwords", USER, PASSWORD)
        self._file.write_text(
            f"listener {self.port} 127.0.0.1\npassword_file {folder}/passwords\n"
            "log_dest none\nuser root\n"  # or as root it becomes a user who cannot read the folder
        )

    def __enter__(self):
        self.retained.clear()
        self._broker = subprocess.Popen([self._program, "-c", self._file])
        wait_for(lambda: listens(self.port))
        command = ["mosquitto_sub", *self._login, "-t", "#", "-V", "5", "--retain-as-published"]
        command += ["-F", r"%r\t%t\t%p"]
        self._listener = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self._thread = threading.Thread(target=self._listen)
        self._thread.start()
        return self

    def __exit__(self, *error):
        for process in self._listener, self._broker:
            process.kill()
            process.wait()
        self._thread.join()

    def publish(self, topic, payload):
        run("mosquitto_pub", *self._login, "-t", topic, "-m", payload)

    def payloads(self, topic):
        return [payload for each, payload in self.messages if each == topic]

    def wait_until(self, retained, seconds=120):
        """None stands for no retained message."""
        wait_for(lambda: all(self.retained.get(t) == p for t, p in retained.items()), seconds)

    def _listen(self):
        with self._listener.stdout as lines:
            for line in lines:
                retain, topic, payload = line.removesuffix("\n").split("\t")
                self.messages.append((topic, payload))
                if retain == "1":
                    self.retained[topic] = payload or None
