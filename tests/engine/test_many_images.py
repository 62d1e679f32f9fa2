"""Images that go through a plan together."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from convlet import ConvletError
from convlet.backends.cpu import target as targets
from convlet.backends.cpu.backend import CpuProgram
from convlet.backends.cpu.compiler import compile_in_memory
from convlet.passes import optimize
from tests.kernels.harness import Case, GuardedContext


@pytest.fixture(autouse=True)
def small_caches(monkeypatch):
    target = replace(targets.current(), l2=256 << 10, l3=768 << 10)
    monkeypatch.setattr(targets, "current", lambda: target)


def heavy_network(precision="exact"):
    """Layers that mostly read tensors, before, between and after ones that mostly read weights."""
    g = Case((1, 12, 12, 8))
    y = g.clamp(g.random_conv(g.x, 192, (3, 3), stride=(2, 2)), 0)
    y = g.random_conv(y, 256, (3, 3), padding=(1,) * 4)
    features = g.reduce(g.unary(g.random_conv(y, 512), "tanh"), "mean", (1, 2))
    graph = g.finish({"scores": g.softmax(g.random_conv(features, 300)), "features": features})
    return compile_in_memory(optimize(graph), precision=precision), g


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize(("count", "threads"), [(0, 1), (1, 2), (3, 1), (4, 3), (9, 2)])
def test_each_image_gets_the_bits_that_it_gets_alone(precision, count, threads):
    plan, g = heavy_network(precision)
    program, xs = CpuProgram(plan), [g.normal(*g.values.shape) for _ in range(count)]
    assert program.group > 1
    assert {plan.steps[i].together for i in range(plan.step_count)} == {0, 1}
    for x, result in zip(xs, program.run_many(xs, threads), strict=True):
        for together, alone in zip(result.outputs, program.run(x).outputs, strict=True):
            np.testing.assert_array_equal(together, alone)
        assert result.layer_seconds.shape == (len(plan.layers),)
        assert np.all(result.layer_seconds > 0)


def test_a_group_stays_within_its_memory():
    plan, g = heavy_network()
    context = GuardedContext()
    results = context.run_together(plan, [g.values] * plan.group, 3)
    context.check_and_free(plan, np.inf)
    assert all(np.array_equal(results[0].outputs[0], each.outputs[0]) for each in results)


def test_only_a_group_of_inputs_is_converted_at_once():
    plan, g = heavy_network()
    program, xs = CpuProgram(plan), [g.values.astype(np.float64)] * 100
    program.run_many(xs[:4])
    tracemalloc.start()
    program.run_many(xs, outputs=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * g.values.nbytes


def test_a_caller_can_take_only_the_first_outputs():
    plan, g = heavy_network()
    program = CpuProgram(plan)
    (scores,) = program.run(g.values, outputs=1).outputs
    np.testing.assert_array_equal(scores, program.run(g.values).outputs[0])


def test_a_wrong_shape_in_a_group_is_refused():
    plan, g = heavy_network()
    with pytest.raises(ConvletError, match="takes shape"):
        CpuProgram(plan).run_many([g.values, g.values[:, 1:]])


def test_images_run_alone_where_the_weights_stay_in_the_cache():
    g = Case((1, 40, 40, 8))
    assert compile_in_memory(optimize(g.finish({"y": g.random_conv(g.x, 16, (3, 3))}))).group == 1
