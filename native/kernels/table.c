/* Everything that one instruction set offers. */
#include "gemm.h"

#define ENTRY(name) KERNEL(name),
static kernel *const kernels[] = {CONVLET_KERNELS(ENTRY)};

#ifdef WITH_HALF_KERNELS
#define NUMBER(name) NUMBER_OF_##name,
enum { CONVLET_KERNELS(NUMBER) };
#define DECLARE_HALF(name) kernel SUFFIXED(name, neonfp16);
CONVLET_HALF_KERNELS(DECLARE_HALF)
#define HALF_ENTRY(name) [NUMBER_OF_##name] = SUFFIXED(name, neonfp16),
static kernel *const half_kernels[] = {CONVLET_HALF_KERNELS(HALF_ENTRY)};
#endif

#define QUOTE(word) #word
#define NAME(isa) QUOTE(isa)

const instruction_set KERNEL(table) = {
    .name = NAME(ISA),
    .kernels = kernels,
#ifdef WITH_HALF_KERNELS
    .half_kernels = half_kernels,
#endif
    .resize = KERNEL(resize),
    .format = format_of,
};
