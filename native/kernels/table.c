/* Everything that one instruction set offers. */
#include "gemm.h"

#define ENTRY(name) KERNEL(name),
static kernel *const kernels[] = {CONVLET_KERNELS(ENTRY)};

#define QUOTE(word) #word
#define NAME(isa) QUOTE(isa)

const instruction_set KERNEL(table) = {
    .name = NAME(ISA),
    .kernels = kernels,
    .resize = KERNEL(resize),
    .format = format_of,
};
