import os

import pytest

from convlet.system.cores import choose_cores

V1 = "5:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab\n0::/\n"


@pytest.mark.parametrize(
    ("groups", "files", "number", "reason"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1, "quota is 1.5 of 8"),
        ("0::/\n", {"cpu.max": "20000 100000\n"}, 1, "quota is 0.2 of 8"),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 8, "may run on 8"),
        ("0::/\n", {"cpu.max": "1600000 100000\n"}, 8, "may run on 8"),
        ("0::/a/b\n", {"a/b/cpu.max": "4000 1000", "a/cpu.max": "3000 1000"}, 3, "quota is 3"),
        (V1, {"cpu/cpu.cfs_quota_us": "150000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1, "1.5"),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8, "may run"),
        (
            V1,
            {"cpu/docker/ab/cpu.cfs_quota_us": "200", "cpu/docker/ab/cpu.cfs_period_us": "100"},
            2,
            "quota is 2",
        ),
        ("", {}, 8, "may run on 8"),
    ],
)
def test_the_tightest_limit_wins(tmp_path, monkeypatch, groups, files, number, reason):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    chosen = choose_cores(tmp_path)
    assert chosen.number == number
    assert reason in chosen.reason
