"""Temperature and clock from sysfs: throttling is the usual reason that a board slows down."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from convlet_service.system import read_number

_CLOCKS = {
    "scaling_cur_freq": ("convlet_cpu_frequency_hertz", "The clock of a group of cores."),
    "cpuinfo_max_freq": ("convlet_cpu_max_frequency_hertz", "The highest clock of that group."),
}


def temperatures(sysfs: Path) -> Metric:
    family = GaugeMetricFamily(
        "convlet_temperature_celsius", "A thermal zone's temperature.", labels=["zone", "type"]
    )
    for zone in sorted(sysfs.glob("class/thermal/thermal_zone*")):
        if (millidegrees := read_number(zone / "temp")) is not None:
            kind = ""
            with suppress(OSError, ValueError):
                kind = (zone / "type").read_text().strip()
            family.add_metric([zone.name.removeprefix("thermal_zone"), kind], millidegrees / 1000)
    return family


def clocks(sysfs: Path) -> Iterator[Metric]:
    policies = sorted(sysfs.glob("devices/system/cpu/cpufreq/policy*"))
    for file, (name, meaning) in _CLOCKS.items():
        family = GaugeMetricFamily(name, meaning, labels=["cpu"])
        for policy in policies:
            if kilohertz := read_number(policy / file):
                family.add_metric([policy.name.removeprefix("policy")], kilohertz * 1000)
        yield family
