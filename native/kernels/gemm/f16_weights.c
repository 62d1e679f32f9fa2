/* The GEMV on floats, with weights kept as float16. It is for cores that can convert those but not
 * multiply them: a fully connected layer is limited by the time to read its weights. */
#include "real_sums.h"

#ifdef WITH_F16_ELEMENTS
#undef TILE_ROWS
#define TILE_ROWS(vectors) 1
#define NAMED(name) name##_f16_weights
#define multiply_add v_fma_word
enum { WORD_BYTES = 4, WORD_PRODUCTS = 1 };

#define load_columns widen_columns
INLINE void widen_columns(vf *columns, int count, const char **weights) {
    EACH(v, count)
        columns[v] = v_load_halves(*weights + v * VECTOR_BYTES / 2);
    *weights += count * VECTOR_BYTES / 2;
}

#include "tile.h"

#include "driver.h"

const number_format KERNEL(format_f16_weights) = NUMBER_FORMAT(.input = CONVLET_FLOAT32,
                                                               .depth_unit = 1, .lane_run = 1,
                                                               .words_per_cycle = 0.5f);
#endif
