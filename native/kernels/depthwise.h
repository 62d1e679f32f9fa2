/* One output row of a depthwise convolution or a pooling layer. */
#ifndef CONVLET_DEPTHWISE_H
#define CONVLET_DEPTHWISE_H

#include "kernel.h"

/* The input is padded already, and each vector of channels has a plane of its own, so that
 * neighbouring pixels are neighbours in memory. 8-bit values come as floats, in which their
 * products and sums are exact. */
typedef struct {
    const char *planes;
    const int32_t *rows; /* for each row of the kernel, its input row's offset in a plane */
    int vectors;         /* how many planes, from the one of `channel` on */
    int channel;
    int pixel;  /* the row's first, in the whole output */
    char *out;  /* at that pixel and channel */
    vf *totals; /* if set, the outputs of each vector are added here */
} depthwise_row;

void BASE_KERNEL(depthwise)(const convlet_block *block, const depthwise_row *row,
                            const worker *self);

#endif
