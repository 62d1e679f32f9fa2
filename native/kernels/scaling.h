/* Floats as scaled 16-bit integers, for the GEMM of that format.
 *
 * A row of inputs is scaled to a length (L2 norm) of INPUT_LENGTH, and a column of weights to less
 * than twice that. By the Cauchy-Schwarz inequality no sum of their products, whole or partial,
 * can then leave int32, whatever the input. A row that is not finite gets a scale of NaN.
 *
 * A value is rounded to about 1/65,000 of its row's length. Measuring and scaling the inputs takes
 * 7 to 12% of a convolutional network's time. */
#ifndef CONVLET_SCALING_H
#define CONVLET_SCALING_H

#include "kernel.h"

/* Rows of `depth` floats. Their integers are stored in whole vectors. */
typedef struct {
    const char *in;
    const int32_t *rows; /* offsets from `in` */
    const char *gate;    /* if set, a float that each column is multiplied by first */
    int count, depth;
    char *out, *scales;                /* a float for each row: what one of its steps is worth */
    ptrdiff_t out_stride, scales_step; /* in bytes */
} rows_to_scale;

void BASE_KERNEL(scale_rows)(const rows_to_scale *rows);

/* An upper bound on the L2 norm of the `count` pixels from `first` on. */
double BASE_KERNEL(longest_pixel)(const convlet_window *window, const char *in, int first,
                                  int count);

/* Scales `count` floats in place, of which no row will be longer than `length`. Whole vectors are
 * read and written. Gives what one step is worth. */
float BASE_KERNEL(scale_run)(char *values, ptrdiff_t count, double length);

#endif
