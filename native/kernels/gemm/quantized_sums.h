/* How a tile of an 8-bit layer begins and ends. Its sums are exact integers. */
#include "panel.h"

typedef vi vsum;
typedef vsum tile[MAX_ROWS][MAX_VECTORS];

enum { BIASES, SCALES, ZERO_POINTS, HEADER_ROWS };

INLINE int header_rows(store_mode store) { return store == STORE_BARE ? 0 : HEADER_ROWS; }
INLINE bool fuses(const gemm *job) { return job->activation.kind == CONVLET_CLAMP; }

INLINE void begin(tile sums, tile_shape shape, int first, const gemm *job, const panel *p) {
    EACH(v, shape.vectors) {
        vi bias = job->store == STORE_BARE ? (vi){0} : (vi)header_vector(p, shape, BIASES, v);
        EACH(r, shape.rows)
            sums[r][v] = bias;
    }
    if (job->row_sums)
        EACH(v, shape.vectors) {
            vu zero = (vu)header_vector(p, shape, ZERO_POINTS, v);
            EACH(r, shape.rows)
                sums[r][v] = (vi)((vu)sums[r][v] - zero * (uint32_t)job->row_sums[first + r]);
        }
}

/* `store` is a constant. */
INLINE void store_tile(tile sums, tile_shape shape, int first, const gemm *job, const panel *p,
                       store_mode store) {
    const gemm j = *job; /* copies that no store can alias */
    const panel here = *p;
    EACH(r, shape.rows) {
        char *row = j.out + j.outs[first + r];
        EACH(v, shape.vectors) {
            char *out = row + v * j.out_step;
            if (store == STORE_BARE) {
                v_store(out, (vf)sums[r][v]);
                continue;
            }
            vf x = v_to_float(sums[r][v]) * header_vector(&here, shape, SCALES, v);
            x = v_activate(x, CONVLET_CLAMP, &j.activation);
            if (store == STORE_ROUNDED)
                v_store(out, v_round(x));
            else
                store_steps(out, x, lanes_of(&here, shape, v),
                            store == STORE_BYTES ? CONVLET_UINT8 : CONVLET_FLOAT32, j.zero);
        }
    }
}

INLINE void finish(tile sums, tile_shape shape, int first, const gemm *job, const panel *p) {
    switch (job->store) {
    case STORE_BARE: store_tile(sums, shape, first, job, p, STORE_BARE); break;
    case STORE_REAL: store_tile(sums, shape, first, job, p, STORE_REAL); break;
    case STORE_ROUNDED: store_tile(sums, shape, first, job, p, STORE_ROUNDED); break;
    case STORE_BYTES: store_tile(sums, shape, first, job, p, STORE_BYTES); break;
    }
}
