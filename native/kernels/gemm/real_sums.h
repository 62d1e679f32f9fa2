/* How a tile of real sums begins and ends. A panel's header is one row, of biases. */
#include "panel.h"

typedef vf vsum;
typedef vsum tile[MAX_ROWS][MAX_VECTORS];

/* Float16 products that were added to a large residual would be rounded away one by one. */
enum { RESIDUAL_FIRST = REAL == CONVLET_FLOAT32 };

INLINE int header_rows(store_mode store) { return store == STORE_BARE ? 0 : 1; }

INLINE bool fuses(const gemm *job) {
    int kind = job->activation.kind;
    return kind == CONVLET_CLAMP || kind == CONVLET_HARD_SWISH;
}

INLINE void add_residual(tile sums, tile_shape shape, int first, const gemm *job) {
    const char *residual = job->residual + first * job->residual_stride;
    EACH(r, shape.rows) {
        EACH(v, shape.vectors)
            sums[r][v] += v_load_n(residual + v * VECTOR_BYTES, lanes_of(shape, v));
        residual += job->residual_stride;
    }
}

INLINE void begin(tile sums, tile_shape shape, int first, const gemm *job, const panel *p) {
    EACH(v, shape.vectors) {
        vf bias = header_vector(p, shape, 0, v);
        EACH(r, shape.rows)
            sums[r][v] = bias;
    }
#define ADD_RESIDUAL(shape) add_residual(sums, shape, first, job)
    if (RESIDUAL_FIRST && job->residual)
        FOR_EDGE(shape, p, ADD_RESIDUAL);
}

INLINE void finish(tile sums, tile_shape shape, int first, const gemm *job, const panel *p) {
    if (!RESIDUAL_FIRST && job->residual)
        FOR_EDGE(shape, p, ADD_RESIDUAL);
#define STORE(shape) store_vectors(sums, shape, first, job)
    if (job->activation.kind == CONVLET_HARD_SWISH)
        EACH(r, shape.rows)
            EACH(v, shape.vectors)
                sums[r][v] = v_hard_swish(sums[r][v]);
    else if (p->clamps)
        EACH(r, shape.rows)
            EACH(v, shape.vectors)
                sums[r][v] = v_clamp(sums[r][v], p->low, p->high);
    FOR_EDGE(shape, p, STORE);
}
