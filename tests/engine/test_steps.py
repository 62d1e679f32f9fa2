"""The Python side of the native library's structs, and what the compiler knows of the CPU."""

from dataclasses import fields, is_dataclass

import pytest

from convlet.backends.cpu import steps, target
from convlet.backends.cpu.memory import Buffer, View
from convlet.graph import Element
from convlet.system.native import ffi

STRUCTS = [c for c in vars(steps).values() if is_dataclass(c) and c.__module__ == steps.__name__]


def c_fields(name):
    return {field for field, _ in ffi.typeof(f"convlet_{name}").fields}


@pytest.mark.parametrize("struct", STRUCTS)
def test_a_step_has_every_field_of_its_struct(struct):
    assert {f.name.rstrip("_") for f in fields(struct)} == c_fields(struct.__name__.lower())


def test_every_member_of_a_step_has_a_class():
    flags = {"has_halves", "together", "backwards"}
    members = c_fields("step") - {"kernel", "tasks", "real", "layers"} - flags
    assert members <= {struct.__name__.lower() for struct in STRUCTS}
    assert set(View(Buffer(4), 4, Element.FLOAT32).fields()) == c_fields("view")


def test_cache_sizes_come_from_the_strongest_core(tmp_path):
    for cpu, capacity, l1, l2 in ((0, 414, "32K", "128K"), (4, 1024, "64K", "512K")):
        files = {"cpu_capacity": capacity}
        for level, size in ((1, l1), (2, l2)):
            cache = {"type": "Unified", "level": level, "size": size, "shared_cpu_map": "1"}
            files |= {f"cache/index{level}/{name}": value for name, value in cache.items()}
        for name, value in files.items():
            path = tmp_path / f"cpu{cpu}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
    assert target.cache_sizes(tmp_path) == {1: 64 << 10, 2: 512 << 10}


def test_a_plan_grows_only_as_far_as_the_memory_limit_allows(monkeypatch):
    monkeypatch.setattr(target, "usable_memory", lambda: 256 << 20)
    assert target._target.__wrapped__(0).memory == 256 << 20
