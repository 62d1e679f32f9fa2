/* How a tile of real sums begins and ends. A panel's header is one row, of biases. */
#include "panel.h"

typedef vf vsum;
typedef vsum tile[MAX_ROWS][MAX_VECTORS];

INLINE int header_rows(store_mode store) { return store == STORE_BARE ? 0 : 1; }
INLINE bool fuses(const gemm *job) {
    int kind = job->activation.kind;
    return kind == CONVLET_CLAMP || kind == CONVLET_HARD_SWISH;
}

INLINE void begin(tile sums, tile_shape shape, int first, const gemm *job, const panel *p) {
    EACH(v, shape.vectors) {
        vf bias = job->store == STORE_BARE ? v_splat(0) : header_vector(p, shape, 0, v);
        EACH(r, shape.rows)
            sums[r][v] = bias;
    }
    if (job->residual) {
        const char *residual = job->residual + first * job->residual_stride;
        EACH(r, shape.rows) {
            EACH(v, shape.vectors)
                sums[r][v] += v_load_n(residual + v * VECTOR_BYTES, lanes_of(p, shape, v));
            residual += job->residual_stride;
        }
    }
}

/* `store` and `kind` are constants. */
INLINE void store_tile(tile sums, tile_shape shape, int first, const gemm *job, const panel *p,
                       store_mode store, int kind) {
    const gemm j = *job; /* copies that no store can alias */
    const panel here = *p;
    EACH(r, shape.rows) {
        char *row = j.out + j.outs[first + r];
        EACH(v, shape.vectors) {
            if (store == STORE_BARE)
                v_store(row + v * j.out_step, sums[r][v]);
            else
                v_store_n(row + v * j.out_step, v_activate(sums[r][v], kind, &j.activation),
                          lanes_of(&here, shape, v));
        }
    }
}

INLINE void finish(tile sums, tile_shape shape, int first, const gemm *job, const panel *p) {
    if (job->store == STORE_BARE)
        store_tile(sums, shape, first, job, p, STORE_BARE, CONVLET_CLAMP);
    else if (job->activation.kind == CONVLET_HARD_SWISH)
        store_tile(sums, shape, first, job, p, STORE_REAL, CONVLET_HARD_SWISH);
    else
        store_tile(sums, shape, first, job, p, STORE_REAL, CONVLET_CLAMP);
}
