"""Collects a plan's steps, constants and layers while a graph is lowered."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from convlet.backends.cpu import steps
from convlet.backends.cpu.memory import Buffer, Placement, View, aligned, pack_arena, row_bytes
from convlet.backends.cpu.number_formats import ELEMENT_CODES, SCALED_I16, NumberFormat
from convlet.backends.cpu.target import GROUP, Target
from convlet.backends.interface import Layer, TensorInfo, unique_names
from convlet.backends.planfile import Description, PlanWriter
from convlet.errors import ConvletError
from convlet.graph import Element, Graph, Node, Quant, Tensor
from convlet.graph import operators as ops
from convlet.system.native import KERNELS, ffi, lib

MAX_WORKING_BYTES = 1 << 30  # of the arena, and of one thread's scratch space
_MAX_GROUP_BYTES = 64 << 20  # of the arenas and scratch space of images that run together


class Scratch:
    """Lays out one step's scratch space."""

    def __init__(self, taken: int = 0) -> None:
        self.size = taken

    def take(self, size: int) -> int:
        offset, self.size = self.size, self.size + aligned(size)
        if self.size > MAX_WORKING_BYTES:
            raise ConvletError(f"A layer needs more than {MAX_WORKING_BYTES >> 20} MiB to work in.")
        return offset

    def view(self, size: int, stride: int, element: Element, quant: Quant | None = None) -> View:
        return View(Buffer(size, lib.CONVLET_SCRATCH, self.take(size)), stride, element, quant)


class Step(NamedTuple):
    kernel: str
    tasks: int
    layers: Sequence[int]  # for each phase, the layer that its time is counted towards
    arguments: steps.Arguments
    real: Element
    together: bool = False
    backwards: bool = False
    members: Sequence["Step"] = ()  # for a chain: the steps of each strip in turn

    def views(self) -> list[View]:
        return [view for step in (self, *self.members) for view in steps.views(step.arguments)]

    def initializer(self) -> dict[str, Any]:
        return {
            "kernel": -1 if self.members else KERNELS.index(self.kernel),
            "real": ELEMENT_CODES[self.real],
            "has_halves": any(view.element == Element.FLOAT16 for view in self.views()),
            "backwards": self.backwards,
            "tasks": self.tasks,
            "together": self.together,
            "layers": [*self.layers] + [-1] * (lib.CONVLET_MAX_PHASES - len(self.layers)),
            type(self.arguments).__name__.lower(): steps.initializer(self.arguments),
        }


def _add_in_place(strip: Sequence[steps.Arguments]) -> None:
    """Lets an output overwrite its residual, which saves fetching the output's own memory.

    `strip` has the layers that run as one step.
    """
    used = [view.buffer for layer in strip for view in steps.views(layer)]
    layers = [layer for layer in strip if isinstance(layer, steps.Conv | steps.Spectral)]
    written = [layer.out.buffer for layer in layers if layer.out]
    for out, residual in ((layer.out, layer.residual) for layer in layers):
        if not (out and residual) or out.buffer.first >= 0:
            continue
        same_layout = replace(residual, buffer=out.buffer) == out
        in_arena = residual.buffer.space == out.buffer.space == lib.CONVLET_ARENA
        alone = used.count(residual.buffer) == written.count(out.buffer) == 1
        if same_layout and in_arena and alone:
            out.buffer.overwrites = residual.buffer


class Assembler:
    def __init__(self, graph: Graph, target: Target, file: BinaryIO) -> None:
        self.target = target
        self.placement = Placement(graph)
        self.strip_sums: dict[Tensor, tuple[View, int]] = {}  # with the number of strips
        self.layers: list[Layer] = []
        self._writer = PlanWriter(file)
        self.constant, self.append = self._writer.add, self._writer.append
        self._steps: list[Step] = []
        self._buffers: dict[Buffer, None] = {}
        self._scratch_bytes = self._shared_bytes = 0
        for tensor in (t for node in graph.nodes for t in node.inputs if t.data is not None):
            self.view(tensor)

    def view(self, tensor: Tensor) -> View:
        if tensor.data is not None and tensor not in self.placement.views:
            data = tensor.data.astype(tensor.element, copy=False)
            buffer = Buffer(tensor.nbytes, lib.CONVLET_CONSTANTS, self.constant(data))
            self.placement.views[tensor] = View(buffer, row_bytes(tensor), tensor.element)
        return self.placement.view(tensor)

    def activation(self, node: Node) -> steps.Activation:
        """The fused activation of a convolution, or the identity for a pooling layer."""
        op = node.op.activation if isinstance(node.op, ops.Conv) else ops.IDENTITY
        scales = self.target.precision == "fast" and SCALED_I16 in self.target.formats
        rough = scales and not node.inputs[0].quant
        return steps.Activation.of(op, node.output.quant, rough)

    def layer(
        self,
        node: Node,
        algorithm: str,
        schedule: str = "",
        multiplies: int = -1,
        format: NumberFormat | None = None,
    ) -> int:
        """Registers a node for timing, and gives its index."""
        layer = Layer.of(node, algorithm, schedule, multiplies)
        self.layers.append(replace(layer, precision=format.arithmetic) if format else layer)
        return len(self.layers) - 1

    def step(
        self,
        kernel: str,
        tasks: int,
        layers: Sequence[int],
        arguments: steps.Arguments,
        scratch: Scratch | None = None,
        real: Element = Element.FLOAT32,
    ) -> None:
        """Adds a step. `real` is the float type that its kernel computes in."""
        _add_in_place([arguments])
        self._add(Step(kernel, tasks, layers, arguments, real), scratch)

    def chain(self, strips: Sequence[Sequence[Step]], scratch: Scratch) -> None:
        """Adds a step whose tasks each run the steps of one strip."""
        _add_in_place([member.arguments for member in strips[0]])
        layers = [member.layers[0] for member in strips[0]]
        arguments = steps.Chain(first=0, members=len(layers))  # `finish` places the members
        step = Step("chain", len(strips), layers, arguments, Element.FLOAT32)
        self._add(step._replace(members=[member for strip in strips for member in strip]), scratch)

    def _add(self, step: Step, scratch: Scratch | None) -> None:
        """Appends a step, and records its use of buffers and scratch space.

        On a board, a step walks its largest tensor in the opposite direction to the step that last
        used it, so it starts on rows that are still cached. A block needs its strips in order.
        """
        views = step.views()
        known = [view.buffer for view in views if view.buffer in self._buffers]
        if self.target.is_board and known and step.kernel != "block":
            before = self._steps[max(known, key=lambda buffer: buffer.size).last]
            step = step._replace(backwards=not before.backwards)
        for view in views:
            self._use(view)
        self._scratch_bytes = max(self._scratch_bytes, scratch.size if scratch else 0)
        self._steps.append(step)

    @property
    def step_count(self) -> int:
        return len(self._steps)

    def share_weights(self, first: int, size: int) -> None:
        """Lets a group of images share the steps from `first` on, with `size` bytes of weights."""
        self._steps[first:] = [step._replace(together=True) for step in self._steps[first:]]
        self._shared_bytes += size

    def finish(self, graph: Graph, outputs: list[View], extra: dict[str, Any]) -> None:
        for view in outputs:
            self._use(view)
        arena_bytes = pack_arena(list(self._buffers))
        if arena_bytes > MAX_WORKING_BYTES:
            raise ConvletError(
                f"The model's tensors need {arena_bytes >> 20} MiB at once, and the limit is "
                f"{MAX_WORKING_BYTES >> 20}. Give it a smaller input."
            )
        structs = ffi.new("convlet_step[]", [step.initializer() for step in self._with_members()])
        program = {
            "steps_at": self.constant(np.frombuffer(ffi.buffer(structs), np.uint8)),
            "step_count": len(self._steps),
            "scratch_bytes": self._scratch_bytes,
            "group": self._group(arena_bytes + self._scratch_bytes),
            "output_offsets": [view.fields()["offset"] for view in outputs],
            "output_halves": [view.element == Element.FLOAT16 for view in outputs],
        }
        ports = TensorInfo.of(graph.input), tuple(map(TensorInfo.of, graph.outputs))
        layers = unique_names(self.layers)
        self._writer.finish(
            Description(self.target.isa, *ports, layers, arena_bytes, program, extra)
        )

    def _with_members(self) -> list[Step]:
        """The plan's own steps, and after them those that its chains run."""
        listed = list(self._steps)
        for index, step in enumerate(self._steps):
            if isinstance(step.arguments, steps.Chain):
                arguments = replace(step.arguments, first=len(listed) - index)
                listed[index] = step._replace(arguments=arguments)
                listed += step.members
        return listed

    def _group(self, working_bytes: int) -> int:
        """How many images run together. One, if the caches keep the weights anyway."""
        if self._shared_bytes <= max(working_bytes, self.target.cache):
            return 1
        room = min(_MAX_GROUP_BYTES, self.target.memory // 32)
        return max(1, min(GROUP, room // working_bytes))

    def _use(self, view: View) -> None:
        if view.buffer.space == lib.CONVLET_ARENA:
            view.buffer.use(len(self._steps))
            self._buffers[view.buffer] = None
