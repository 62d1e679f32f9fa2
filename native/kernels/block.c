/* A depthwise or pooling layer in strips of rows, fused with the convolutions around it.
 *
 * The wide tensor in the middle exists only as a ring of rows in scratch space. The convolution
 * before it, or else a copy, fills the ring one chunk of channels at a time. A thread that gets
 * consecutive strips finds the rows that they share still there.
 *
 * One vector of channels in the ring, for a 3 x 3 kernel and strips of two rows:
 *
 *   slot 0   [ pad | input row 4 | pad ]  new    row y is written to slot y % 4
 *   slot 1   [ pad | input row 5 | pad ]  new
 *   slot 2   [ pad | input row 2 | pad ]  kept from the strip before
 *   slot 3   [ pad | input row 3 | pad ]  kept   rows 2 to 5 give two output rows
 *   slot 4   [ pad | pad         | pad ]  stands for every row above or below the image
 */
#include "conv.h"
#include "depthwise.h"

/* Input rows `first` to `end`. Row y lives in slot y % ring_rows, and one more slot is padding. */
typedef struct {
    int first, end;
} row_range;

static int slot_offset(const convlet_block *block, int y) {
    int slot = y < 0 || y >= block->window.height ? block->ring_rows : y % block->ring_rows;
    return slot * block->window.padded_width * VECTOR_BYTES;
}

static int pixel_offset(const convlet_block *block, int y) {
    return slot_offset(block, y) + block->window.pad_left * VECTOR_BYTES;
}

static row_range rows_needed(const convlet_window *w, int top, int bottom) {
    int end = (bottom - 1) * w->stride_h + (w->kernel_h - 1) * w->dilation_h + 1 - w->pad_top;
    return (row_range){.first = max(top * w->stride_h - w->pad_top, 0), .end = min(end, w->height)};
}

/* Later writes never touch the padding, so it is filled only once in a step. */
static void pad_ring(const convlet_block *block, char *ring) {
    const convlet_window *w = &block->window;
    vf blank = v_splat(block->combine == CONVLET_LARGEST ? LOWEST_REAL : 0);
    /* A row's right padding runs on into the next row's left, and the last row is all padding. */
    ptrdiff_t width = w->padded_width, left = w->pad_left, gap = width - w->width;
    ptrdiff_t rows = block->ring_rows, plane_bytes = block->ring_plane;
    for (int plane = block->ring_chunks * block->chunk; plane > 0; plane--, ring += plane_bytes) {
        vf *pixels = (vf *)ring;
        for (ptrdiff_t x = 0; x < left; x++)
            pixels[x] = blank;
        for (ptrdiff_t x = left + width - gap; x < left + width; x++)
            for (ptrdiff_t y = 0; y < rows; y++)
                pixels[y * width + x] = blank;
        for (ptrdiff_t x = rows * width + left; x < (rows + 1) * width; x++)
            pixels[x] = blank;
    }
}

INLINE void copy_rows(convlet_element element, const convlet_block *block, row_range rows,
                      char *planes, int channel, int channels, const worker *self) {
    const convlet_window *w = &block->window;
    ptrdiff_t stride = w->in.stride, plane = block->ring_plane;
    int width = w->width, zero = w->in.zero;
    for (int y = rows.first; y < rows.end; y++)
        for (int c = 0; c < channels; c += LANES) {
            const char *in = locate(self, &w->in, y * width, channel + c);
            vf *out = (vf *)(planes + c / LANES * plane + pixel_offset(block, y));
            int lanes = min(LANES, channels - c);
            _Pragma("GCC unroll 4") for (int x = 0; x < width; x++) out[x] =
                load_steps(in + x * stride, lanes, element, zero);
        }
}

static void stage_expansion(const convlet_block *block, row_range rows, worker *self) {
    const convlet_conv *conv = &block->expand;
    int width = block->window.width;
    KERNEL(stage)(conv, locate(self, &conv->window.in, 0, 0), rows.first * width,
                  (rows.end - rows.first) * width, self);
    int32_t *outs = scratch(self, conv->outs_at);
    for (int y = rows.first; y < rows.end; y++, outs += width)
        fill_offsets(outs, width, pixel_offset(block, y), VECTOR_BYTES);
}

static void fill_ring(const convlet_block *block, row_range rows, char *planes, int channel,
                      int channels, const worker *self) {
    const convlet_conv *conv = &block->expand;
    bool quantized = block->window.in.element != REAL;
    if (conv->panels.columns) {
        gemm job = staged_gemm(conv, locate(self, &conv->window.in, 0, 0),
                               (rows.end - rows.first) * block->window.width, self);
        job.out = planes, job.out_step = block->ring_plane, job.whole_vectors = true;
        job.store = quantized ? STORE_ROUNDED : STORE_REAL;
        multiply(&job, &conv->panels, panel_at(&conv->panels, channel / LANES, self), channels);
    } else if (quantized) {
        copy_rows(CONVLET_UINT8, block, rows, planes, channel, channels, self);
    } else {
        copy_rows(REAL, block, rows, planes, channel, channels, self);
    }
}

/* Notes where each input row of the strip from output row `top` on lies in a plane. */
static void index_rows(const convlet_block *block, int top, int bottom, int32_t *rows) {
    const convlet_window *w = &block->window;
    int count = (bottom - top - 1) * w->stride_h + (w->kernel_h - 1) * w->dilation_h + 1;
    for (int i = 0; i < count; i++)
        rows[i] = slot_offset(block, top * w->stride_h - w->pad_top + i);
}

static void slide_rows(const convlet_block *block, depthwise_strip *strip, const worker *self) {
    /* A fused projection reads the strip from scratch space, where it starts at pixel 0. */
    int pixel = block->project.panels.columns ? 0 : strip->top * block->window.out_width;
    int vectors = ceil_div(strip->channels, LANES);
    char *sums = locate(self, &block->sums, strip->top / block->strip, strip->channel);
    if (sums)
        strip->totals = memset(scratch(self, block->totals_at), 0, vectors * sizeof(vtotal));
    strip->out = locate(self, &block->out, pixel, strip->channel);
    BASE_KERNEL(depthwise)(block, strip, self);
    if (sums)
        memcpy(sums, strip->totals, strip->channels * sizeof(float));
}

void KERNEL(block)(const convlet_step *step, int task, worker *self) {
    const convlet_block *block = &step->block;
    const convlet_window *w = &block->window;
    const convlet_conv *project = &block->project;
    int strips = ceil_div(w->out_height, block->strip), top = task % strips * block->strip;
    int bottom = min(top + block->strip, w->out_height);
    int width = block->chunk * LANES, first = task / strips * block->task_chunks * width;
    int end = min(first + block->task_chunks * width, w->channels);
    bool expands = block->expand.panels.columns > 0;
    int depthwise_phase = expands ? 1 : 0;
    char *ring = scratch(self, block->ring_at);
    uint64_t clock = ticks();

    bool first_task = self->previous < 0; /* of this thread, in this step */
    bool has_strip_above = top > 0 && self->previous == task - 1;
    bool still_staged = strips == 1 && !first_task; /* only the channels differ */
    row_range rows = rows_needed(w, top, bottom);
    if (first_task)
        pad_ring(block, ring);
    if (has_strip_above)
        rows.first = max(rows.first, rows_needed(w, top - block->strip, top).end);
    if (expands && rows.first < rows.end && !still_staged)
        stage_expansion(block, rows, self);
    depthwise_strip strip = {.rows = scratch(self, block->rows_at), .top = top, .bottom = bottom};
    index_rows(block, top, bottom, scratch(self, block->rows_at));

    for (int channel = first, chunk = 0; channel < end; channel += width, chunk++) {
        char *planes =
            ring + (ptrdiff_t)(chunk % block->ring_chunks) * block->chunk * block->ring_plane;
        strip.planes = planes, strip.channel = channel, strip.channels = min(width, end - channel);
        if (rows.first < rows.end)
            fill_ring(block, rows, planes, channel, strip.channels, self);
        if (expands)
            clock = charge(self, 0, clock);
        slide_rows(block, &strip, self);
        if (expands || channel + width >= end)
            clock = charge(self, depthwise_phase, clock);
    }
    if (project->panels.columns) {
        const char *in = locate(self, &block->out, 0, 0);
        int count = (bottom - top) * w->out_width;
        KERNEL(stage)(project, in, 0, count, self);
        KERNEL(convolve)(project, in, top * w->out_width, count, 0, 0, project->panels.columns,
                         self);
        charge(self, depthwise_phase + 1, clock);
    }
}
