"""A real server on a machine of four cores, whose cgroup is a fixture."""

import os

import pytest

from tests import tiny
from tests.deploy.tools import write_tree
from tests.service.harness import Server

REDIRECT = """
import os, pathlib, convlet.system.cores
os.sched_getaffinity = lambda pid: {0, 1, 2, 3}
convlet.system.cores.choose_cores.__defaults__ = (pathlib.Path(__file__).parent,)
"""


def v1(microseconds):
    return {
        "proc/self/cgroup": "4:cpu,cpuacct:/docker/1f\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": f"{microseconds}\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
    }


def v2(microseconds):
    return {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": f"{microseconds} 100000\n"}


@pytest.mark.parametrize(("cgroup", "cpus", "workers"), [(v1, 1.5, 1), (v2, 2, 2)])
def test_pool_follows_the_quota_and_says_so(tmp_path, monkeypatch, model, cgroup, cpus, workers):
    write_tree(tmp_path, {"sitecustomize.py": REDIRECT, **cgroup(int(cpus * 100_000))})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with Server("--model", model) as server:
        assert server.classify(tiny.picture("blue")).json()["predictions"][0]["label"] == "blue"
        assert server.metric("convlet_workers") == len(server.workers()) == workers
        [choice] = [line for line in server.log() if "cores" in line]
        assert choice["workers"] == choice["cores"] == workers
        assert f"quota is {cpus} of 4 CPUs" in choice["message"]
