/* The GEMM on floats that were scaled to 16-bit integers: see scaling.h. Each row and each column
 * has a scale of its own, and both are undone as a tile is stored. */
#include "panel.h"

#ifdef WITH_SCALED_I16
typedef vi vsum;
typedef vsum tile[MAX_ROWS][MAX_VECTORS];

enum { SCALES, BIASES };

INLINE int header_rows(store_mode store) { return store == STORE_BARE ? 1 : 2; }
INLINE bool fuses(const gemm *job) {
    int kind = job->activation.kind;
    return kind == CONVLET_CLAMP || (kind == CONVLET_HARD_SWISH && !job->residual);
}

INLINE void begin(tile sums, tile_shape shape, int first, const gemm *job, const panel *p) {
    (void)first, (void)job, (void)p;
    EACH(r, shape.rows)
        EACH(v, shape.vectors)
            sums[r][v] = (vi){0};
}

typedef enum { WITHOUT_RESIDUAL, WITH_RESIDUAL } residual_mode;

/* `kind` of a tile that no activation changes. */
enum { UNCHANGED = -2 };

/* The last three arguments are constants. A row is stored before the next is begun, since AVX2 has
 * no registers to spare. */
INLINE void store_tile(tile sums, tile_shape shape, int first, const gemm *job, const panel *p,
                       store_mode store, residual_mode residual, int kind) {
    const gemm j = *job; /* copies that no store can alias */
    const panel here = *p;
    shape.last_lanes = store == STORE_BARE ? LANES : here.last_lanes;
    EACH(r, shape.rows) {
        char *row = j.out + j.outs[first + r];
        vf row_scale = v_splat(j.row_scales[first + r]);
        EACH(v, shape.vectors) {
            vf x = v_to_float(sums[r][v]) * header_vector(&here, shape, SCALES, v);
            x = store == STORE_BARE ? x * row_scale
                                    : v_fma(x, row_scale, header_vector(&here, shape, BIASES, v));
            if (residual == WITH_RESIDUAL)
                x += v_load_n(j.residual + (first + r) * j.residual_stride + v * VECTOR_BYTES,
                              lanes_of(shape, v));
            x = kind == UNCHANGED ? x : v_activate(x, kind, &j.activation);
            v_store_n(row + v * j.out_step, x, lanes_of(shape, v));
        }
    }
}

INLINE void finish(tile sums, tile_shape shape, int first, const gemm *job, const panel *p) {
    if (job->store == STORE_BARE)
        store_tile(sums, shape, first, job, p, STORE_BARE, WITHOUT_RESIDUAL, UNCHANGED);
    else if (job->residual)
        store_tile(sums, shape, first, job, p, STORE_REAL, WITH_RESIDUAL, CONVLET_CLAMP);
    else if (job->activation.kind == CONVLET_HARD_SWISH)
        store_tile(sums, shape, first, job, p, STORE_REAL, WITHOUT_RESIDUAL, CONVLET_HARD_SWISH);
    else if (p->clamps)
        store_tile(sums, shape, first, job, p, STORE_REAL, WITHOUT_RESIDUAL, CONVLET_CLAMP);
    else
        store_tile(sums, shape, first, job, p, STORE_REAL, WITHOUT_RESIDUAL, UNCHANGED);
}

#define NAMED(name) name##_scaled_i16
#define multiply_add v_dot16_word
enum { WORD_BYTES = 4, WORD_PRODUCTS = 2 };

#ifdef I16_TILE_ROWS
#undef TILE_ROWS
#define TILE_ROWS I16_TILE_ROWS
#endif

#include "tile.h"

#include "driver.h"

const number_format
    KERNEL(format_scaled_i16) = NUMBER_FORMAT(.input = CONVLET_INT16, .depth_unit = 2,
                                              .lane_run = 2,
                                              .words_per_cycle = I16_WORDS_PER_CYCLE);
#endif
