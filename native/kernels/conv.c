/* Convolution as one GEMM: indirect, im2col, pointwise and fully connected. */
#include "conv.h"

#include "activation.h"

/* A GEMM on the staged patches, into the output from pixel `first` and `channel` on. */
INLINE gemm output_gemm(const convlet_conv *conv, const char *in, int first, int count, int channel,
                        const worker *self) {
    gemm job = staged_gemm(conv, in, count, self);
    fill_offsets(scratch(self, conv->outs_at), count, 0, conv->out.stride);
    job.out = locate(self, &conv->out, first, channel);
    job.out_step = LANES * element_bytes(conv->out.element);
    job.store = conv->out.element == REAL ? STORE_REAL : STORE_BYTES;
    job.zero = conv->out.zero;
    job.residual = locate(self, &conv->residual, first, channel);
    job.residual_stride = conv->residual.stride;
    return job;
}

static const char *group_panel(const convlet_panels *panels, int group, int column,
                               const worker *self) {
    return panel_at(panels, group * ceil_div(panels->columns, LANES) + column / LANES, self);
}

void KERNEL(convolve)(const convlet_conv *conv, const char *in, int first, int count, int group,
                      int column, int columns, worker *self) {
    const convlet_panels *panels = &conv->panels;
    gemm job = output_gemm(conv, in, first, count, group * panels->columns + column, self);
    multiply(&job, panels, group_panel(panels, group, column, self), columns);
}

/* The task's outputs stay in the cache, while its patches and weights pass through it. Each part
 * takes the sum so far as its residual. */
static void convolve_in_parts(const convlet_conv *conv, int first, int count, int column,
                              int columns, worker *self) {
    for (int part = 0; part < conv->parts; part++) {
        const char *in = locate(self, &conv->window.in, 0, part * conv->window.channels);
        KERNEL(stage)(conv, in, first, count, self);
        gemm job = output_gemm(conv, in, first, count, column, self);
        if (part > 0)
            job.residual = job.out, job.residual_stride = conv->out.stride;
        if (part < conv->parts - 1)
            job.activation = NO_ACTIVATION;
        multiply(&job, &conv->panels, group_panel(&conv->panels, part, column, self), columns);
    }
}

void KERNEL(conv)(const convlet_step *step, int task, worker *self) {
    const convlet_conv *conv = &step->conv;
    const convlet_window *window = &conv->window;
    int width = conv->task_panels * conv->panels.vectors * LANES;
    int splits = ceil_div(conv->panels.columns, width);
    int patches = task / splits, column = task % splits * width;
    int group = patches % conv->groups, first = patches / conv->groups * conv->task_pixels;
    int count = min(conv->task_pixels, window->out_height * window->out_width - first);
    int columns = min(width, conv->panels.columns - column);
    if (conv->parts > 1) {
        convolve_in_parts(conv, first, count, column, columns, self);
        return;
    }
    const char *in = locate(self, &window->in, 0, group * window->channels);
    if (self->staged != patches)
        KERNEL(stage)(conv, in, first, count, self);
    self->staged = patches;
    KERNEL(convolve)(conv, in, first, count, group, column, columns, self);
}
