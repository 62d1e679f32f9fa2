import json
import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from convlet import ConvletError, formats
from convlet.backends.cpu import target
from convlet.backends.cpu.compiler import compile_in_memory, compile_plan
from convlet.backends.cpu.context import Context
from convlet.backends.cpu.plan import Plan
from convlet.backends.cpu.scheduling.budget import MAX_GROWTH
from convlet.backends.cpu.tuning import tuner
from convlet.errors import DamagedPlan
from convlet.loading.prepare import prepare
from convlet.passes import optimize
from convlet.system import native
from tests.data import assert_close
from tests.kernels.harness import Case


def small_network():
    g = Case((1, 20, 20, 16))
    y = g.x
    for name, kernel, groups in (("a", 3, 1), ("b", 1, 1), ("c", 3, 32), ("d", 1, 1)):
        g.layer = name
        y = g.clamp(g.random_conv(y, 32, (kernel, kernel), groups=groups), 0)
    g.layer = "d"
    return optimize(g.finish({"y": g.softmax(y)})), g.values


@pytest.fixture
def quick_tuner(tmp_path, monkeypatch):
    """Tunes into an empty cache, and times each plan only the minimum of three times."""
    monkeypatch.setenv("CONVLET_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuner, "TRIALS", 2)
    monkeypatch.setattr(tuner, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(tuner, "FINAL_SECONDS", 0)


def test_any_damage_to_a_plan_is_noticed(tmp_path):
    path = tmp_path / "plan"
    with path.open("w+b") as file:
        compile_plan(small_network()[0], file, {"note": 1})
    assert Plan.open(path).extra == {"note": 1}
    whole = path.read_bytes()
    flipped = (
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        for at in (*range(0, len(whole), 997), *range(len(whole) - 32, len(whole)))
    )
    for damaged in (b"", whole[:9], whole[:-1], whole + b"\0", *flipped):
        path.write_bytes(damaged)
        with pytest.raises(DamagedPlan):
            Plan.open(path)


def test_results_do_not_depend_on_the_thread_count():
    graph, x = small_network()
    plan, context = compile_in_memory(graph), Context()
    first, *others = (context.run(plan, x, threads).outputs[0] for threads in (1, 2, 7, 3, 1))
    assert all(np.array_equal(first, other) for other in others)


def test_fused_layers_keep_their_names_and_times():
    graph, x = small_network()
    plan = compile_in_memory(graph)
    assert [layer.name for layer in plan.layers] == ["a", "b", "c", "d", "d:softmax"]
    phases = [list(plan.steps[index].layers) for index in range(plan.step_count)]
    assert [1, 2] in [layers[:2] for layers in phases], "b and c are not one step"
    assert np.all(Context().run(plan, x).layer_seconds > 0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_the_context():
    graph, x = small_network()
    plan, context = compile_in_memory(graph), Context()
    expected = context.run(plan, x, 2).outputs[0]
    if not (child := os.fork()):
        os._exit(int(not np.array_equal(context.run(plan, x, 2).outputs[0], expected)))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("name", ["mmx", "avx2" if "neon" in native.ISAS else "neon"])
def test_an_instruction_set_that_is_not_in_the_build_names_the_choices(monkeypatch, name):
    monkeypatch.setenv("CONVLET_ISA", name)
    choices = ", ".join(native.available_isas())
    with pytest.raises(ConvletError, match=f"'{name}'.*this CPU and this build.* {choices}[.]"):
        target.current()


def test_resnet50_keeps_to_its_memory(zoo):
    path = zoo("resnet50")
    plan = compile_in_memory(optimize(formats.read(path)))
    assert plan.arena_bytes < 12e6
    assert plan.weight_bytes < path.stat().st_size * 1.01 + MAX_GROWTH


def test_tuning_results_are_kept_and_obeyed(quick_tuner):
    graph, x = small_network()
    untuned, before = compile_in_memory(graph), target.fingerprint()
    assert tuner.tune(graph, 1).kinds == len(target.read_tuning()) == 2
    assert target.fingerprint() != before

    slowest = {}
    compile_in_memory(graph, lambda key, found: slowest.setdefault(key, found[-1]))
    target.tuning_file().write_text(json.dumps({key: s.key for key, s in slowest.items()}))
    tuned = compile_in_memory(graph)
    assert (
        tuned.layers[0].schedule == str(next(iter(slowest.values()))) != untuned.layers[0].schedule
    )
    assert_close(*(Context().run(plan, x).outputs[0] for plan in (tuned, untuned)))

    target.tuning_file().write_text("[1, ")
    assert compile_in_memory(graph).layers == untuned.layers


def test_bench_reports_every_layer_and_writes_a_trace(zoo, tmp_path):
    path, trace = zoo("mobilenet_v3_small"), tmp_path / "trace.json"
    command = [sys.executable, "-m", "convlet_service", "bench", path, "--json", "--trace", trace]
    report = json.loads(subprocess.check_output(command))
    names = [layer.name for layer in prepare(path).layers]
    assert [layer["name"] for layer in report["layers"]] == names
    assert [event["name"] for event in json.loads(trace.read_text())["traceEvents"]] == names
    assert report["layers"][0]["algorithm"] == "indirect"
    assert report["layers"][0]["share_of_peak"] > 0
    assert (report["precision"], list(report["precisions"])) == ("exact", ["exact", "fast"])
    total = sum(layer["ms"] for layer in report["layers"])
    assert sum(report["operators_ms"].values()) == pytest.approx(total)


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "resnet18", "shufflenet_v2"])
def test_a_fast_plan_is_close_to_the_exact_one_and_no_larger(zoo, name):
    graph = optimize(formats.read(zoo(name)))
    exact, fast = (compile_in_memory(graph, precision=p) for p in ("exact", "fast"))
    x = np.random.default_rng(0).standard_normal(exact.input.shape, np.float32)
    expected, actual, threaded = (
        Context().run(plan, x, threads).outputs[0]
        for plan, threads in ((exact, 1), (fast, 1), (fast, 3))
    )
    assert_close(actual, expected, 1e-2 if fast.layers[0].precision == "fp16" else 3e-3)
    assert np.array_equal(actual, threaded)
    assert fast.weight_bytes <= exact.weight_bytes
    weighted = [[layer.name for layer in plan.layers if layer.flops] for plan in (exact, fast)]
    assert sorted(weighted[0]) == sorted(weighted[1])


def test_each_precision_is_tuned_by_itself(quick_tuner):
    tuner.tune(small_network()[0], 1, precision="fast")
    assert [signature.split()[0] for signature in target.read_tuning()] == ["fast", "fast"]


@pytest.mark.parametrize("form", ["im2col", "F(2,3)", "F(4,3)", "F(6,3)", "fft 8x8"])
def test_every_algorithm_keeps_a_whole_model_accurate(zoo, form):

    def choose(_, schedules):
        return next((s for s in schedules if form in str(s)), schedules[0])

    path = zoo("squeezenet1_1")
    plan = compile_in_memory(optimize(formats.read(path)), choose, 1 << 30)
    assert sum(form in layer.schedule for layer in plan.layers) >= 8
    x = np.random.default_rng(0).standard_normal(plan.input.shape, np.float32)
    session = onnxruntime.InferenceSession(path)
    expected = session.run(None, {session.get_inputs()[0].name: x})[0]
    assert_close(Context().run(plan, x, 2).outputs[0], expected)


def test_a_python_without_memfd_create(monkeypatch):
    graph, x = small_network()
    expected = Context().run(compile_in_memory(graph), x).outputs[0]
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert np.array_equal(Context().run(compile_in_memory(graph), x).outputs[0], expected)
