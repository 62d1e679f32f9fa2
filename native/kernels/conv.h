/* The two halves of a GEMM convolution, which fused blocks call too. */
#ifndef CONVLET_CONV_H
#define CONVLET_CONV_H

#include "gemm.h"

/* Makes `count` patches from output pixel `first` on ready in scratch space. `in` is the first
 * pixel of the input, at the group's first channel. */
void KERNEL(stage)(const convlet_conv *conv, const char *in, int first, int count, worker *self);

/* A GEMM on those patches. The caller says where it stores. */
INLINE gemm staged_gemm(const convlet_conv *conv, const char *in, int count, const worker *self) {
    return (gemm){
        .in = conv->staging == CONVLET_DIRECT ? in : scratch(self, conv->staged_at),
        .rows = scratch(self, conv->rows_at),
        .taps = constant(self, conv->taps),
        .row_sums = conv->row_sums ? scratch(self, conv->sums_at) : NULL,
        .count = count,
        .tap_count = conv->tap_count,
        .depth = conv->panels.depth,
        .outs = scratch(self, conv->outs_at),
        .activation = conv->activation,
    };
}

INLINE const char *panel_at(const convlet_panels *panels, ptrdiff_t vector, const worker *self) {
    return constant(self, panels->weights + vector * panels->vector_bytes);
}

/* Finishes `columns` columns of a group from `column` on, into the output from pixel `first`. */
void KERNEL(convolve)(const convlet_conv *conv, const char *in, int first, int count, int group,
                      int column, int columns, worker *self);

#endif
