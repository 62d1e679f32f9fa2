"""The number formats: what a GEMM can multiply. Each has a file in native/kernels/gemm.

Instruction set   8-bit layers                         Float layers in precision "fast"
portable          I16 (widened)                        F32
avx2, avx512      I16, since vpmaddubsw saturates      SCALED_I16 (vpmaddwd)
either with VNNI  I8 (vpdpbusd)                        SCALED_I16 (vpdpwssd)
neon              I8 (smull, smlal and sadalp), or     F32, and F16_WEIGHTS in fully connected
                  I16 if weights span all 256 values   layers
neondot           I8 (sdot)                            F16, and F16_IN_PARTS for deep sums
neoni8mm          I8 (smmla)                           The same

To add a format, of which F16_WEIGHTS is the smallest example:

1. Write its file in native/kernels/gemm, name it in convlet.h and gemm.h, and give it a conversion
   in stage.c.
2. Add it to `_FORMATS` here, offer it in scheduling/sizing.py, and pack it in lowering/gemm.py.
3. If it has a new element type, add that to graph/tensor.py, convlet.h and elements.h.
4. If it converts inputs for Winograd and products too, as SCALED_I16 does, also change spectral.c,
   product.c, factor.c, their lowering and scheduling/cost.py.
"""

from dataclasses import dataclass

from convlet.graph import Element
from convlet.system.native import lib

# The library has one 8-bit type. Signed values are stored as unsigned ones, 128 higher.
ELEMENT_CODES: dict[Element, int] = {
    Element.FLOAT32: lib.CONVLET_FLOAT32,
    Element.FLOAT16: lib.CONVLET_FLOAT16,
    Element.INT16: lib.CONVLET_INT16,
    Element.UINT8: lib.CONVLET_UINT8,
    Element.INT8: lib.CONVLET_UINT8,
}

F32, I16, I8 = lib.CONVLET_F32, lib.CONVLET_I16, lib.CONVLET_I8
SCALED_I16, F16_WEIGHTS = lib.CONVLET_SCALED_I16, lib.CONVLET_F16_WEIGHTS
F16, F16_IN_PARTS = lib.CONVLET_F16, lib.CONVLET_F16_IN_PARTS

# The name that reports give each format's arithmetic, and the type of its packed weights.
_FORMATS = {
    F32: ("f32", Element.FLOAT32),
    I16: ("int8", Element.INT16),
    I8: ("int8", Element.INT8),
    SCALED_I16: ("int16", Element.INT16),
    F16: ("fp16", Element.FLOAT16),
    F16_IN_PARTS: ("fp16", Element.FLOAT16),
    F16_WEIGHTS: ("f32", Element.FLOAT16),
}


@dataclass(frozen=True)
class NumberFormat:
    """A `convlet_format_info`, which explains the fields."""

    code: int
    arithmetic: str
    weights: Element
    input: Element
    input_offset: int
    lowest_weight: int
    lanes: int
    tile_rows: tuple[int, ...]
    depth_unit: int
    lane_run: int
    words_per_cycle: float

    @property
    def staged(self) -> Element:
        """The element type of the input's staged copy. SCALED_I16 scales floats after copying."""
        return Element.FLOAT32 if self.code == SCALED_I16 else self.input

    @property
    def real(self) -> Element:
        """The float type that its kernels compute in. A lane and a word have this size."""
        return Element.FLOAT16 if self.input == Element.FLOAT16 else Element.FLOAT32

    def vectors(self, columns: int) -> int:
        return -(-columns // self.lanes)

    def padded_depth(self, count: int) -> int:
        """Rounds a run of elements up to what the GEMM takes at once."""
        return -(-count // self.depth_unit) * self.depth_unit

    def words(self, count: int) -> int:
        """How many vector multiply-adds a row of `count` elements takes."""
        return -(-count * self.input.bytes // self.real.bytes)


def formats_of(isa: int) -> dict[int, NumberFormat]:
    """The formats that an instruction set has, by their codes."""
    return {
        code: NumberFormat(
            code=code,
            arithmetic=arithmetic,
            weights=weights,
            input=next(element for element, c in ELEMENT_CODES.items() if c == info.input),
            input_offset=info.input_offset,
            lowest_weight=info.lowest_weight,
            lanes=info.lanes,
            tile_rows=tuple(info.tile_rows),
            depth_unit=info.depth_unit,
            lane_run=info.lane_run,
            words_per_cycle=info.words_per_cycle,
        )
        for code, (arithmetic, weights) in _FORMATS.items()
        if (info := lib.convlet_describe_format(isa, code))
    }
