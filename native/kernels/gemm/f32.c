/* The GEMM on floats. */
#include "real_sums.h"

#define NAMED(name) name##_f32
#define multiply_add v_fma_word
enum { WORD_BYTES = 4, WORD_PRODUCTS = 1 };

#include "tile.h"

#include "driver.h"

const number_format KERNEL(format_f32) = NUMBER_FORMAT(.input = CONVLET_FLOAT32, .depth_unit = 1,
                                                       .lane_run = 1, .words_per_cycle = 2);
