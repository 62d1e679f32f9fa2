"""Temperature, clock and supply from sysfs: throttling is the usual reason that a board is slow."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

# Each clock's files, the truest first. `scaling_cur_freq` may be only the clock that was asked for.
_CLOCKS = {
    "convlet_cpu_frequency_hertz": (
        "The clock of a group of cores: measured where the kernel tells, else as asked for.",
        ("cpuinfo_avg_freq", "cpuinfo_cur_freq", "scaling_cur_freq"),
    ),
    "convlet_cpu_max_frequency_hertz": ("The highest clock of that group.", ("cpuinfo_max_freq",)),
}


@dataclass(frozen=True)
class BoardSensors:
    sysfs: Path

    def collect(self) -> Iterator[Metric]:
        yield self._temperatures()
        yield from self._clocks()
        yield from self._undervoltage()

    def _temperatures(self) -> Metric:
        family = GaugeMetricFamily(
            "convlet_temperature_celsius", "A thermal zone's temperature.", labels=["zone", "type"]
        )
        for zone in sorted(self.sysfs.glob("class/thermal/thermal_zone*")):
            if (millidegrees := _number(zone / "temp")) is not None:
                labels = [zone.name.removeprefix("thermal_zone"), _text(zone / "type")]
                family.add_metric(labels, millidegrees / 1000)
        return family

    def _clocks(self) -> Iterator[Metric]:
        policies = sorted(self.sysfs.glob("devices/system/cpu/cpufreq/policy*"))
        for name, (meaning, files) in _CLOCKS.items():
            family = GaugeMetricFamily(name, meaning, labels=["cpu"])
            for policy in policies:
                if kilohertz := next(filter(None, (_number(policy / f) for f in files)), None):
                    family.add_metric([policy.name.removeprefix("policy")], kilohertz * 1000)
            yield family

    def _undervoltage(self) -> Iterator[Metric]:
        monitors = self.sysfs.glob("class/hwmon/hwmon*")
        supply = next((found for found in monitors if _text(found / "name") == "rpi_volt"), None)
        if supply and (alarm := _number(supply / "in0_lcrit_alarm")) is not None:
            meaning = "1 if a Raspberry Pi's supply has just been too low."
            yield GaugeMetricFamily("convlet_undervoltage", meaning, alarm != 0)


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except (OSError, ValueError):
        return ""


def _number(path: Path) -> int | None:
    try:
        return int(_text(path))
    except ValueError:
        return None
