/* The GEMM under every convolution algorithm.
 *
 * The left matrix is never packed: a row is `depth` bytes at each of `taps`, counted from the
 * row's own offset. Two small tables thus stand for the whole im2col matrix. */
#ifndef CONVLET_GEMM_H
#define CONVLET_GEMM_H

#include "kernel.h"

typedef enum {
    STORE_BARE,    /* the sums as they are, from panels without biases */
    STORE_FLOAT,   /* activated floats */
    STORE_ROUNDED, /* quantised steps, as floats for a depthwise layer to read */
    STORE_BYTES,
} store_mode;

typedef struct {
    const char *in;
    const int32_t *rows, *taps; /* offsets in bytes */
    const int32_t *sums;        /* of each row, where the weights have zero points */
    int count, tap_count, depth;

    char *out;           /* at the first column to compute */
    const int32_t *outs; /* each row's offset from it */
    ptrdiff_t out_step;  /* bytes from one vector of columns to the next */
    bool whole_vectors;  /* whether there is room to store past the last column */
    const char *residual;
    ptrdiff_t residual_stride;
    store_mode store;
    convlet_activation activation;
    int zero;
} gemm;

/* Computes `columns` columns, from the panel at `weights` on. */
typedef void gemm_function(const gemm *job, const convlet_panels *panels, const char *weights,
                           int columns);
gemm_function BASE_KERNEL(gemm_f32), KERNEL(gemm_i16), KERNEL(gemm_i8);
int64_t BASE_KERNEL(spin_f32)(int rounds), KERNEL(spin_i16)(int rounds),
    KERNEL(spin_i8)(int rounds);

INLINE void multiply(const gemm *job, const convlet_panels *panels, const char *weights,
                     int columns) {
    if (panels->format == CONVLET_F32)
        BASE_KERNEL(gemm_f32)(job, panels, weights, columns);
#if I8_GROUP
    else if (panels->format == CONVLET_I8)
        KERNEL(gemm_i8)(job, panels, weights, columns);
#endif
    else
        KERNEL(gemm_i16)(job, panels, weights, columns);
}

INLINE void fill_offsets(int32_t *table, int count, int first, int step) {
    for (int i = 0; i < count; i++)
        table[i] = first + i * step;
}

#endif
