/* Everything that one instruction set offers. */
#include "gemm.h"

#define ENTRY(name) KERNEL(name),
static kernel *const kernels[] = {CONVLET_KERNELS(ENTRY)};

#define QUOTE(word) #word
#define NAME(isa) QUOTE(isa)

const instruction_set KERNEL(table) = {
    .info = {.name = NAME(ISA),
             .lanes = LANES,
             .tile_rows = {TILE_ROWS(1), TILE_ROWS(2), TILE_ROWS(3), TILE_ROWS(4), 1, 1, 1, 1},
             .i16_planar = I16_PLANAR,
             .i8_group = I8_GROUP,
             .i8_signed = I8_SIGNED},
    .kernels = kernels,
    .resize = KERNEL(resize),
    .spin = {BASE_KERNEL(spin_f32), KERNEL(spin_i16),
#if I8_GROUP
             KERNEL(spin_i8)
#endif
    },
};
