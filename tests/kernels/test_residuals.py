"""A layer's output takes its residual's place in the arena, but only where that is safe."""

import pytest

from convlet.backends.cpu.scheduling.schedules import GemmSchedule, SpectralSchedule
from tests.kernels.harness import Case, forced

pytestmark = pytest.mark.usefixtures("target")
SAME = (1, 1, 1, 1)
SHAPE = (1, 9, 10, 19)
TENSOR_BYTES = 4 * 9 * 10 * 19
CHOICES = {
    "gemm": forced(GemmSchedule, task_pixels=7),
    "winograd": forced(SpectralSchedule, lambda s: s.algorithm == "winograd", shared=False),
    "fft": forced(SpectralSchedule, lambda s: s.algorithm == "fft", shared=False),
}
each_algorithm = pytest.mark.parametrize("choose", CHOICES.values(), ids=CHOICES)


def added(case, x, residual):
    return case.binary("add", case.random_conv(x, SHAPE[3], (3, 3), padding=SAME), residual)


@each_algorithm
def test_a_chain_of_residuals_needs_one_tensor(choose):
    case = Case(SHAPE)
    y = added(case, case.x, added(case, case.x, added(case, case.x, case.x)))
    assert case.check(y, choose).arena_bytes < 2 * TENSOR_BYTES


@each_algorithm
def test_a_residual_that_is_also_the_input_is_kept(choose):
    case = Case(SHAPE)
    y = case.random_conv(case.x, SHAPE[3])
    case.check(added(case, y, y), choose)


@each_algorithm
def test_a_residual_that_is_read_later_is_kept(choose):
    case = Case(SHAPE)
    y = case.random_conv(case.x, SHAPE[3])
    case.check(case.binary("mul", added(case, case.x, y), y), choose)


def test_a_residual_that_is_a_slice_of_a_wider_tensor():
    case = Case(SHAPE)
    wide = case.random_conv(case.x, 2 * SHAPE[3])
    halves = [case.take(wide, 3, range(start, start + SHAPE[3])) for start in (0, SHAPE[3])]
    y = case.concat([added(case, case.x, half) for half in halves], 3)
    case.check(y, CHOICES["gemm"])
