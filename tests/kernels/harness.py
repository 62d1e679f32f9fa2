"""Runs small graphs on the native kernels, in memory that shows every stray access."""

import ctypes
import mmap
import os
import pickle
from dataclasses import replace

import numpy as np

from convlet.backends.cpu import target as targets
from convlet.backends.cpu.compiler import compile_in_memory
from convlet.backends.cpu.context import Context
from convlet.graph import Builder, Node, Quant, Tensor, reference
from convlet.graph import operators as ops
from convlet.graph.arithmetic import requantization
from convlet.passes import optimize
from tests.data import assert_close

POISON = 0xFF  # as floats, not a number
GUARD = 0 if "asan" in os.environ.get("LD_PRELOAD", "") else 256  # the sanitiser has its own

_libc = ctypes.CDLL(None)
_libc.memalign.restype = ctypes.c_void_p


_threads = Context()  # only its thread pool is used, since starting one for each run is slow
_prepared = {}


class GuardedContext(Context):
    """Memory of the exact size, poisoned, between guard bytes."""

    def __init__(self):
        super().__init__()
        self.blocks = []

    def _own_pool(self):
        return _threads._own_pool()

    def allocate(self, size):
        address = _libc.memalign(64, size + 2 * GUARD)
        block = np.frombuffer((ctypes.c_uint8 * (size + 2 * GUARD)).from_address(address), np.uint8)
        block[:] = POISON
        self.blocks.append((address, block))
        return block[GUARD : GUARD + size]

    def check_and_free(self, plan, written):
        arena = self.blocks[0][1][GUARD:]
        if plan.step_count == 1 and plan.arena_bytes < written + 64:
            assert np.all(arena[written:] == POISON), "wrote past the output"
        for address, block in self.blocks:
            assert np.all(block[:GUARD] == POISON) and np.all(block[len(block) - GUARD :] == POISON)
            _libc.free(ctypes.c_void_p(address))


def before_guard_page(x):
    """A copy of `x` that ends where an unreadable page begins."""
    size = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert _libc.mprotect(ctypes.c_void_p(pages.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = pages[size - x.nbytes : size].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def run(plan, x, threads=1):
    context = GuardedContext()
    y = context.run(plan, before_guard_page(x), threads).outputs[0]
    context.check_and_free(plan, y.nbytes)
    return y


class Case(Builder):
    """A Builder with an input, and seeded values for everything."""

    def __init__(self, shape, quant=None, seed=0, precision="exact"):
        super().__init__()
        self.precision = precision
        self.random = np.random.default_rng(seed)
        self.x = self.input("x", shape, quant.dtype if quant else "float32", quant)
        self.values = self.bytes(shape, quant.dtype) if quant else self.normal(*shape)

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def bytes(self, shape, dtype):
        return self.random.integers(0, 256, shape, np.uint8).view(dtype)

    def random_conv(self, x, outputs, kernel=(1, 1), weights="int8", **options):
        """Keeps values near one. After an 8-bit input, the weights are 8-bit too."""
        shape = (outputs, *kernel, x.shape[3] // options.get("groups", 1))
        spread = float(np.prod(shape[1:])) ** -0.5
        if not x.tensor.quant:
            return self.conv(x, self.normal(*shape) * spread, self.normal(outputs), **options)
        scale = (self.random.uniform(0.5, 1.5, outputs) * spread / 74).astype(np.float32)
        zero = self.random.integers(100, 156, outputs) if weights == "uint8" else None
        bias = self.random.integers(-2000, 2000, outputs) * scale * x.tensor.quant.scale
        return self.conv(x, ops.Weights(self.bytes(shape, weights), scale, zero), bias, **options)

    def encoded(self, y):
        """Quantises `y` if the input is quantised."""
        quant = self.x.tensor.quant
        return self.convert(y, quant and Quant(0.021, quant.limits[0] + 119, quant.dtype))

    def execute(self, graph, choose, threads):
        plan = compile_in_memory(graph, choose, 1 << 40, precision=self.precision)
        return plan, run(plan, self.values, threads)

    def check(self, y, choose=None, threads=2, tolerance=2e-5):
        """Floats are close to the reference. Bytes are within a step of it, layer by layer, and
        equal to the integer arithmetic that every instruction set must share."""
        graph, (expected,), integers = prepared(self.finish({"y": y}), self.values)
        plan, actual = self.execute(graph, choose, threads)
        assert actual.dtype == expected.dtype
        if actual.dtype == np.float32:
            assert_close(actual, expected, tolerance)
        elif integers is not None:
            np.testing.assert_array_equal(actual, integers)
        else:
            assert np.abs(actual.astype(int) - expected).max() <= 1
        return plan


def prepared(graph, x):
    """The optimised graph, the reference's outputs, and the exact result of an 8-bit convolution.

    None of them depends on the instruction set or the precision, so equal cases share them.
    """
    key = pickle.dumps((graph, x))
    if key not in _prepared:
        expected = reference.run(graph, x)
        graph = optimize(graph)
        convolves = any(isinstance(node.op, ops.Conv) for node in graph.nodes)
        integers = _in_integers(graph, x) if convolves and expected[0].dtype != np.float32 else None
        _prepared[key] = graph, expected, integers
    return _prepared[key]


def _in_integers(graph, x):
    values = {graph.input.tensor: x}
    for node in graph.nodes:
        inputs = [values[t] if t.data is None else t.data for t in node.inputs]
        values[node.output] = nearly = reference.evaluate_node(node, inputs)
        if isinstance(node.op, ops.Conv):
            values[node.output] = exact = _integer_conv(node, inputs[0])
            assert np.abs(exact.astype(int) - nearly).max() <= 1
    return values[graph.outputs[0].tensor]


def _integer_conv(node, x):
    """Sums exactly, scales in float32, and rounds half to even."""
    op, source, quant = node.op, node.inputs[0], node.output.quant
    bias, scale = requantization(node, op)
    weights = ops.Weights(op.weights.centred().astype(np.float32))
    plain = replace(op, weights=weights, bias=bias, activation=ops.IDENTITY)
    unscaled = Node("", plain, (Tensor(source.shape),), Tensor(node.output.shape))
    sums = reference.evaluate_node(unscaled, [x.astype(int) - source.quant.zero])
    low, high = quant.encode(np.array([op.activation.alpha, op.activation.beta]))
    return np.clip(np.rint(sums * scale) + quant.zero, low, high).astype(quant.dtype)


def forced(kind, where=lambda schedule: True, **fields):
    """A chooser that takes a schedule of one class where there is one, with fields replaced.

    It skips Winograd and FFT by position, whose other fields cannot be changed.
    """

    def choose(_, schedules):
        fitting = [s for s in schedules if isinstance(s, kind) and where(s)]
        fitting = [s for s in fitting if not getattr(s, "by_position", False)]
        return replace(fitting[0], **fields) if fitting else schedules[0]

    return choose


def as_a_board(monkeypatch, cache):
    """Compiles for this CPU as if it had `cache` bytes of cache and a board's slow memory."""
    real = targets.current()
    board = replace(real, costs=replace(real.costs, missed_byte=2), l2=cache, l3=0)
    monkeypatch.setattr(targets, "current", lambda: board)


def edges(size):
    return sorted({1, max(size - 1, 1), size, size + 1})


UINT8, INT8 = Quant(0.014, 131), Quant(0.014, -7, "int8")
