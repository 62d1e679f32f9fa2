/* The GEMM on float16, with float16 sums. */
#include "real_sums.h"

#define NAMED(name) name##_f16
#define multiply_add v_fma_word
enum { WORD_BYTES = 2, WORD_PRODUCTS = 1 };

#include "tile.h"

#include "driver.h"

const number_format KERNEL(format_f16) = NUMBER_FORMAT(.input = CONVLET_FLOAT16, .depth_unit = 1,
                                                       .lane_run = 1, .words_per_cycle = 2);
