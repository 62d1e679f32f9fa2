/* The GEMM on float16, for deep sums. Every addition rounds to eleven bits, so a sum's error grows
 * with the root of its depth. These are taken in parts, which each start from zero. */
#include "real_sums.h"

#define NAMED(name) name##_f16_in_parts
#define multiply_add v_fma_word
#define accumulate accumulate_in_parts
enum { WORD_BYTES = 2, WORD_PRODUCTS = 1 };

#include "tile.h"

/* A GEMV waits for memory anyway, and can afford shorter parts. The length depends on the layer and
 * not on the tile, because a tile's rows can depend on the threads, and a result must not. */
enum { PART_BYTES = 256 * WORD_BYTES, GEMV_PART_BYTES = 32 * WORD_BYTES };

INLINE void accumulate_in_parts(tile sums, tile_shape shape, const ptrdiff_t *rows, const gemm *job,
                                panel_cursor *cursor) {
    const int part = job->gemv ? GEMV_PART_BYTES : PART_BYTES;
    tile in_memory;
    vf(*totals)[MAX_VECTORS] = in_memory;
    OPAQUE(totals); /* or they would compete with the sums for registers */
    EACH(r, shape.rows)
        EACH(v, shape.vectors)
            totals[r][v] = sums[r][v];
    for (int tap = 0; tap < job->tap_count; tap++)
        for (int at = 0; at < job->depth; at += part) {
            EACH(r, shape.rows)
                EACH(v, shape.vectors)
                    sums[r][v] = v_splat(0);
            accumulate_run(sums, shape, rows, job->in + job->taps[tap] + at,
                           min(part, job->depth - at), cursor);
            EACH(r, shape.rows)
                EACH(v, shape.vectors)
                    totals[r][v] = sums[r][v] += totals[r][v];
            __asm__ volatile("" : : "r"(in_memory) : "memory");
        }
}

#include "driver.h"

const number_format KERNEL(format_f16_in_parts) = NUMBER_FORMAT(.input = CONVLET_FLOAT16,
                                                                .depth_unit = 1, .lane_run = 1,
                                                                .words_per_cycle = 2);
