/* Convolution as one GEMM: indirect, im2col, pointwise and fully connected. */
#include "conv.h"

void KERNEL(convolve)(const convlet_conv *conv, const char *in, int first, int count, int group,
                      int column, int columns, worker *self) {
    const convlet_panels *panels = &conv->panels;
    int channel = group * panels->columns + column;
    gemm job = staged_gemm(conv, in, count, self);
    fill_offsets(scratch(self, conv->outs_at), count, 0, conv->out.stride);
    job.out = locate(self, &conv->out, first, channel);
    job.out_step = LANES * element_bytes(conv->out.element);
    job.store = conv->out.element == REAL ? STORE_REAL : STORE_BYTES;
    job.zero = conv->out.zero;
    job.residual = locate(self, &conv->residual, first, channel);
    job.residual_stride = conv->residual.stride;
    int vector = group * ceil_div(panels->columns, LANES) + column / LANES;
    multiply(&job, panels, panel_at(panels, vector, self), columns);
}

void KERNEL(conv)(const convlet_step *step, int task, worker *self) {
    const convlet_conv *conv = &step->conv;
    const convlet_window *window = &conv->window;
    int width = conv->task_panels * conv->panels.vectors * LANES;
    int splits = ceil_div(conv->panels.columns, width);
    int patches = task / splits, column = task % splits * width;
    int group = patches % conv->groups, first = patches / conv->groups * conv->task_pixels;
    int count = min(conv->task_pixels, window->out_height * window->out_width - first);
    const char *in = locate(self, &window->in, 0, group * window->channels);
    if (self->staged != patches)
        KERNEL(stage)(conv, in, first, count, self);
    self->staged = patches;
    KERNEL(convolve)(conv, in, first, count, group, column,
                     min(width, conv->panels.columns - column), self);
}
