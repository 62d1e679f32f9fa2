/* How a tile of an 8-bit layer begins and ends. Its sums are exact integers. */
#include "panel.h"

typedef vi vsum;
typedef vsum tile[MAX_ROWS][MAX_VECTORS];

enum { BIASES, SCALES, ZERO_POINTS, HEADER_ROWS };

INLINE int header_rows(store_mode store) { return store == STORE_BARE ? 0 : HEADER_ROWS; }
INLINE bool fuses(const gemm *job) { return job->activation.kind == CONVLET_CLAMP; }

INLINE void begin(tile sums, tile_shape shape, int first, const gemm *job, const panel *p) {
    EACH(v, shape.vectors) {
        vi bias = (vi)header_vector(p, shape, BIASES, v);
        EACH(r, shape.rows)
            sums[r][v] = bias;
    }
    if (__builtin_expect(job->row_sums != NULL, 0))
        EACH(v, shape.vectors) {
            vu zero = (vu)header_vector(p, shape, ZERO_POINTS, v);
            EACH(r, shape.rows)
                sums[r][v] = (vi)((vu)sums[r][v] - zero * (uint32_t)job->row_sums[first + r]);
        }
}

/* Scales the sums to the output's steps, or to reals, and clamps them. */
INLINE void scale_tile(real_tile values, tile sums, tile_shape shape, const panel *p) {
    EACH(v, shape.vectors) {
        vf scale = header_vector(p, shape, SCALES, v);
        EACH(r, shape.rows)
            values[r][v] = v_clamp(v_to_float(sums[r][v]) * scale, p->low, p->high);
    }
}

INLINE void store_bytes(real_tile values, tile_shape shape, int first, const gemm *job) {
    char *out = job->out;
    const int32_t *outs = job->outs + first;
    int zero = job->zero;
    EACH(r, shape.rows)
        v_store_byte_row(out + outs[r], values[r], shape.vectors, shape.last_lanes, zero);
}

INLINE void finish(tile sums, tile_shape shape, int first, const gemm *job, const panel *p) {
    real_tile values;
#define STORE_VECTORS(shape) store_vectors(values, shape, first, job)
#define STORE_AS_BYTES(shape) store_bytes(values, shape, first, job)
    switch (job->store) {
    case STORE_BARE:
        EACH(r, shape.rows)
            EACH(v, shape.vectors)
                values[r][v] = (vf)sums[r][v];
        STORE_VECTORS(shape);
        break;
    case STORE_ROUNDED:
        scale_tile(values, sums, shape, p);
        EACH(r, shape.rows)
            EACH(v, shape.vectors)
                values[r][v] = v_round(values[r][v]);
        STORE_VECTORS(shape);
        break;
    case STORE_REAL:
        scale_tile(values, sums, shape, p);
        shape.last_lanes = p->last_lanes;
        STORE_VECTORS(shape);
        break;
    case STORE_BYTES:
        scale_tile(values, sums, shape, p);
        FOR_EDGE(shape, p, STORE_AS_BYTES);
        break;
    }
}
