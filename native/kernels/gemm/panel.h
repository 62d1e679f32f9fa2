/* What a GEMM's tiles and their driver share. */
#ifndef CONVLET_GEMM_PANEL_H
#define CONVLET_GEMM_PANEL_H

#include "../activation.h"
#include "../gemm.h"

enum { MAX_ROWS = 8, MAX_VECTORS = 8 };
typedef vf real_tile[MAX_ROWS][MAX_VECTORS];

/* Rows and vectors are constants wherever a tile is compiled, so that its sums become registers. */
typedef struct {
    int rows, vectors;
    int last_lanes; /* how many lanes of the last vector exist in memory */
} tile_shape;

/* A tile's place in its panel. Tiles also share the work of fetching the next panel from memory,
 * so that weights arrive while the arithmetic goes on. */
typedef struct {
    const char *weights;
    uintptr_t ahead, ahead_step; /* the next address to prefetch, and how it advances */
} panel_cursor;

/* A panel of weights in use. */
typedef struct {
    vf low, high;       /* of a clamp */
    const char *header; /* zeros, if it has none */
    panel_cursor start;
    int last_lanes;
    bool clamps; /* whether the activation is a clamp that can change a value */
} panel;

/* One vector of one row of the panel's header. */
INLINE vf header_vector(const panel *p, tile_shape shape, int row, int vector) {
    return v_load(p->header + (row * shape.vectors + vector) * VECTOR_BYTES);
}

INLINE int lanes_of(tile_shape shape, int vector) {
    return vector == shape.vectors - 1 ? shape.last_lanes : LANES;
}

/* Expands `call(shape)` for whole vectors, which then need no branch, and for a partial last one.
 */
#define FOR_EDGE(shape, p, call)                                                                   \
    (__builtin_expect((p)->last_lanes == LANES, 1)                                                 \
         ? call(shape)                                                                             \
         : call(((tile_shape){                                                                     \
               .rows = shape.rows, .vectors = shape.vectors, .last_lanes = (p)->last_lanes})))

INLINE void store_vectors(real_tile values, tile_shape shape, int first, const gemm *job) {
    const int32_t *outs = job->outs + first;
    char *columns[MAX_VECTORS];
    EACH(v, shape.vectors) {
        columns[v] = job->out + v * job->out_step;
        OPAQUE(columns[v]);
    }
    EACH(r, shape.rows) {
        ptrdiff_t row = outs[r];
        EACH(v, shape.vectors)
            v_store_n(columns[v] + row, values[r][v], lanes_of(shape, v));
    }
}

/* Prefetches for each slice of depth: enough for two tiles to fetch a whole panel. */
INLINE int prefetches(int vectors) {
    return min(ceil_div(vectors * VECTOR_BYTES, 32), MOST_PREFETCHES);
}

INLINE void prefetch_next_panel(panel_cursor *cursor, int count) {
    EACH(i, count) {
        __builtin_prefetch((const void *)cursor->ahead, 0, 2);
        cursor->ahead += cursor->ahead_step;
        OPAQUE(cursor->ahead);
    }
}

#endif
