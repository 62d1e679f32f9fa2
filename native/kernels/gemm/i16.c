/* The GEMM on 8-bit values widened to 16 bits, with their zero points already taken off. */
#include "quantized_sums.h"

#define NAMED(name) name##_i16
#define multiply_add v_dot16_word
enum { WORD_BYTES = 4, WORD_PRODUCTS = 2 };

#ifdef I16_TILE_ROWS
#undef TILE_ROWS
#define TILE_ROWS I16_TILE_ROWS
#endif

#include "tile.h"

#include "driver.h"

const number_format KERNEL(format_i16) = NUMBER_FORMAT(.input = CONVLET_INT16, .depth_unit = 2,
                                                       .lane_run = I16_LANE_RUN,
                                                       .words_per_cycle = I16_WORDS_PER_CYCLE);
