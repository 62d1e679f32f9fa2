/* The GEMM on floats. */
#define NAMED(name) name##_f32
#define INTEGER 0
#define MULTIPLY_ADD v_fma_word
#define WORD_PRODUCTS 1
#include "gemm_tiles.h"
