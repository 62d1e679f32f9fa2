/* The two stages of a GEMM convolution, staging and multiplying. Fused blocks call them too. */
#ifndef CONVLET_CONV_H
#define CONVLET_CONV_H

#include "gemm.h"

/* Makes `count` patches from output pixel `first` on ready in scratch space. `in` is the first
 * pixel of the input, at the group's first channel. */
void KERNEL(stage)(const convlet_conv *conv, const char *in, int first, int count, worker *self);

/* A GEMM on those patches. The caller says where it stores. */
INLINE gemm staged_gemm(const convlet_conv *conv, const char *in, int count, const worker *self) {
    if (conv->panels.format == CONVLET_SCALED_I16)
        in = scratch(self, conv->scaled_at);
    else if (conv->staging != CONVLET_DIRECT)
        in = scratch(self, conv->staged_at);
    return (gemm){
        .in = in,
        .rows = scratch(self, conv->rows_at),
        .taps = constant(self, conv->taps),
        .row_sums = conv->row_sums ? scratch(self, conv->row_facts_at) : NULL,
        .row_scales = scratch(self, conv->row_facts_at),
        .count = count,
        .tap_count = conv->tap_count,
        .depth = conv->panels.depth,
        .gemv = conv->window.out_height * conv->window.out_width == 1,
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
