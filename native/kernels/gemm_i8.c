/* The GEMM on bytes, for the instruction sets that have a dot product. */
#include "kernel.h"

#if I8_GROUP
#define NAMED(name) name##_i8
#define INTEGER 1
#define MULTIPLY_ADD v_dot8_word
#define WORD_PRODUCTS 4
#if I8_GROUP == 8
#define ACCUMULATE_HEADER "gemm_i8mm.h"
#endif
#include "gemm_tiles.h"
#endif
