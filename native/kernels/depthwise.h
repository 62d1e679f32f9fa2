/* A strip of rows of a depthwise convolution or a pooling layer. */
#ifndef CONVLET_DEPTHWISE_H
#define CONVLET_DEPTHWISE_H

#include "kernel.h"

/* The input is padded already, and each vector of channels has a plane of its own, so that
 * neighbouring pixels are neighbours in memory. 8-bit values come as floats, in which their
 * products and their sums below 2^24 are exact. An FMA is as fast as a widening multiply, so one
 * kernel serves both types. */
typedef struct {
    const char *planes;
    const int32_t *rows; /* where each input row is in a plane, from the strip's first on */
    int top, bottom;     /* the output's rows */
    int channel, channels;
    char *out;      /* at the strip's first pixel and channel */
    vtotal *totals; /* if set, the outputs of each vector of channels are added here */
} depthwise_strip;

void BASE_KERNEL(depthwise)(const convlet_block *block, const depthwise_strip *strip,
                            const worker *self);

#endif
