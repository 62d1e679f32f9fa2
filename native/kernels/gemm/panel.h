/* What a GEMM's tiles and their driver share. */
#ifndef CONVLET_GEMM_PANEL_H
#define CONVLET_GEMM_PANEL_H

#include "../activation.h"
#include "../gemm.h"

enum { MAX_ROWS = 8, MAX_VECTORS = 8 };

/* Both are constants wherever a tile is compiled, so that its sums become registers. */
typedef struct {
    int rows, vectors;
} tile_shape;

/* A panel of weights in use. Its tiles share the work of fetching the next panel from memory, so
 * that weights arrive while the arithmetic goes on. */
typedef struct {
    const char *header, *weights;
    uintptr_t ahead, ahead_step; /* the next address to prefetch, and how it advances */
    int last_lanes;              /* that may be stored, of the last vector */
} panel;

/* One vector of one row of the panel's header. */
INLINE vf header_vector(const panel *p, tile_shape shape, int row, int vector) {
    return v_load(p->header + (row * shape.vectors + vector) * VECTOR_BYTES);
}

INLINE int lanes_of(const panel *p, tile_shape shape, int vector) {
    return vector == shape.vectors - 1 ? p->last_lanes : LANES;
}

/* Prefetches for each slice of depth: enough for two tiles to fetch a whole panel. */
INLINE int prefetches(int vectors) { return (vectors * VECTOR_BYTES + 31) / 32; }

INLINE uintptr_t prefetch(uintptr_t ahead, uintptr_t step, int count) {
    EACH(i, count) {
        __builtin_prefetch((const void *)ahead, 0, 2);
        ahead += step;
        OPAQUE(ahead);
    }
    return ahead;
}

#endif
