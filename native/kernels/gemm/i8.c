/* The GEMM on bytes, for the instruction sets that can multiply them. */
#include "quantized_sums.h"

#if I8_DEPTH_UNIT
#define NAMED(name) name##_i8
enum { WORD_BYTES = 4, WORD_PRODUCTS = 4 };

#ifdef I8_IN_PAIRS
#include "i8_pairs.h"
enum { LANE_RUN = 2, LOWEST_WEIGHT = -127 };
#else
#define multiply_add v_dot8_word
enum { LANE_RUN = I8_DEPTH_UNIT, LOWEST_WEIGHT = -128 };
#endif

#if I8_DEPTH_UNIT == 8
#include "i8mm.h"
#else
#include "tile.h"
#endif

#include "driver.h"

const number_format
    KERNEL(format_i8) = NUMBER_FORMAT(.input = CONVLET_UINT8, .input_offset = I8_INPUT_OFFSET,
                                      .lowest_weight = LOWEST_WEIGHT, .depth_unit = I8_DEPTH_UNIT,
                                      .lane_run = LANE_RUN, .words_per_cycle = I8_WORDS_PER_CYCLE);
#endif
