/* The GEMM on 8-bit values widened to 16 bits, with their zero points already taken off. */
#define NAMED(name) name##_i16
#define INTEGER 1
#define MULTIPLY_ADD v_dot16_word
#define WORD_PRODUCTS 2
#include "gemm_tiles.h"
