/* The GEMM under every convolution algorithm.
 *
 * The left matrix is never packed: a row is `depth` bytes at each of `taps`, counted from the
 * row's own offset. Two small tables thus stand for the whole im2col matrix. */
#ifndef CONVLET_GEMM_H
#define CONVLET_GEMM_H

#include "kernel.h"

typedef enum {
    STORE_BARE,    /* the sums as they are, from panels without biases */
    STORE_REAL,    /* activated reals */
    STORE_ROUNDED, /* quantised steps, as floats for a depthwise layer to read */
    STORE_BYTES,
} store_mode;

typedef struct gemm {
    const char *in;
    const int32_t *rows, *taps; /* offsets in bytes */
    const int32_t *row_sums;    /* where the weights have zero points */
    const float *row_scales;    /* with CONVLET_SCALED_I16 */
    int count, tap_count, depth;
    bool gemv; /* the whole layer has one row, which `count` cannot tell */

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

extern const number_format BASE_KERNEL(format_f32), BASE_KERNEL(format_f16_weights),
    KERNEL(format_i16), KERNEL(format_i8), KERNEL(format_scaled_i16),
    SUFFIXED(format_f16, neonfp16), SUFFIXED(format_f16_in_parts, neonfp16);

/* NULL if this instruction set lacks the format. */
static inline const number_format *format_of(convlet_format format) {
    static const number_format *const formats[CONVLET_FORMAT_COUNT] = {
#ifndef WITH_HALF_LANES
        [CONVLET_F32] = &BASE_KERNEL(format_f32),
        [CONVLET_I16] = &KERNEL(format_i16),
#endif
#if I8_DEPTH_UNIT
        [CONVLET_I8] = &KERNEL(format_i8),
#endif
#ifdef WITH_SCALED_I16
        [CONVLET_SCALED_I16] = &KERNEL(format_scaled_i16),
#endif
#if defined(WITH_HALF_LANES) || defined(WITH_HALF_KERNELS)
        [CONVLET_F16] = &SUFFIXED(format_f16, neonfp16),
        [CONVLET_F16_IN_PARTS] = &SUFFIXED(format_f16_in_parts, neonfp16),
#endif
#ifdef WITH_F16_ELEMENTS
        [CONVLET_F16_WEIGHTS] = &BASE_KERNEL(format_f16_weights),
#endif
    };
    return formats[format];
}

/* Computes `columns` columns, from the panel at `weights` on. */
INLINE void multiply(const gemm *job, const convlet_panels *panels, const char *weights,
                     int columns) {
    format_of(panels->format)->multiply(job, panels, weights, columns);
}

/* Activates the first `vectors` vectors of columns of a job's output, in place. */
void BASE_KERNEL(activate_columns)(const gemm *job, const convlet_activation *activation,
                                   int vectors, int last_lanes);

INLINE void fill_offsets(int32_t *table, int count, int first, int step) {
    for (int i = 0; i < count; i++)
        table[i] = first + i * step;
}

#endif
