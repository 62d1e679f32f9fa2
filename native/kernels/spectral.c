/* Convolution in a transformed domain, where each position of a cell is one GEMM over channels.
 * A task's cells go through transform, GEMM and inverse while they are in the cache. */
#include "spectral.h"

#include "gemm.h"
#include "scaling.h"

INLINE bool is_fft(const convlet_spectral *layer) {
    return REAL == CONVLET_FLOAT32 && layer->transform == CONVLET_FFT;
}

static int cells_across(const convlet_spectral *layer) {
    return ceil_div(layer->window.out_width, layer->cell_w);
}

static float *cell_scale(const convlet_spectral *layer, ptrdiff_t position, int row,
                         const worker *self) {
    char *rows = locate(self, &layer->spectra, 0, 0) + position * layer->spectra_step;
    return (float *)(rows + layer->cell_scales) + row;
}

#ifdef WITH_SCALED_I16
/* Transforms in floats, and then scales each position by itself. */
static void transform_and_scale(const convlet_spectral *layer, int y, int x, int row,
                                const worker *self) {
    int32_t positions[64];
    int step = (ceil_div(layer->window.channels, LANES) | 1) * VECTOR_BYTES;
    char *work = scratch(self, layer->work_at);
    BASE_KERNEL(winograd_forward)(layer, y, x, work, step, self);
    fill_offsets(positions, layer->positions, 0, step);
    BASE_KERNEL(scale_rows)(&(rows_to_scale){.in = work,
                                             .rows = positions,
                                             .count = layer->positions,
                                             .depth = layer->window.channels,
                                             .out = locate(self, &layer->spectra, row, 0),
                                             .out_stride = layer->spectra_step,
                                             .scales = (char *)cell_scale(layer, 0, row, self),
                                             .scales_step = layer->spectra_step});
}
#endif

static void transform(const convlet_spectral *layer, int cell, int row, const worker *self) {
    int across = cells_across(layer);
    int y = cell / across * layer->cell_h, x = cell % across * layer->cell_w;
#ifdef WITH_SCALED_I16
    if (layer->panels.format == CONVLET_SCALED_I16) {
        transform_and_scale(layer, y, x, row, self);
        return;
    }
#endif
    (is_fft(layer) ? BASE_KERNEL(fft_forward) : BASE_KERNEL(winograd_forward))(
        layer, y, x, locate(self, &layer->spectra, row, 0), layer->spectra_step, self);
}

/* The forward transform as a step of its own, for layers whose tasks would all repeat it. */
void KERNEL(spectra)(const convlet_step *step, int task, worker *self) {
    transform(&step->spectral, task, task, self);
}

void KERNEL(spectral)(const convlet_step *step, int task, worker *self) {
    static const int32_t one_tap[] = {0};
    const convlet_spectral *layer = &step->spectral;
    const convlet_panels *panels = &layer->panels;
    int across = cells_across(layer);
    int cells = across * ceil_div(layer->window.out_height, layer->cell_h);
    int width = layer->task_panels * panels->vectors * LANES;
    int splits = ceil_div(panels->columns, width), column = task % splits * width;
    int first = task / splits * layer->task_cells, count = min(layer->task_cells, cells - first);
    int columns = min(width, panels->columns - column);
    bool shared = layer->spectra.space == CONVLET_ARENA;

    for (int i = 0; i < count && !shared && self->staged != first; i++)
        transform(layer, first + i, i, self);
    self->staged = first;

    int32_t *rows = scratch(self, layer->rows_at), *outs = scratch(self, layer->outs_at);
    fill_offsets(rows, count, 0, layer->spectra.stride);
    fill_offsets(outs, count, 0, REAL_BYTES * width);
    const char *spectra = locate(self, &layer->spectra, shared ? first : 0, 0);
    char *products = scratch(self, layer->products_at);
    const char *weights = constant(
        self, panels->weights + (int64_t)column / LANES * layer->positions * panels->vector_bytes);
    gemm job = {.rows = rows,
                .taps = one_tap,
                .count = count,
                .tap_count = 1,
                .depth = panels->depth,
                .outs = outs,
                .out_step = VECTOR_BYTES,
                .store = STORE_BARE};
    for (ptrdiff_t position = 0; position < layer->positions; position++) {
        job.in = spectra + position * layer->spectra_step;
        job.row_scales = cell_scale(layer, position, shared ? first : 0, self);
        job.out = products + position * layer->products_step;
        multiply(&job, panels, weights, columns);
        weights += (ptrdiff_t)ceil_div(columns, LANES) * panels->vector_bytes;
    }

    for (int i = 0, cell = first; i < count; i++, cell++)
        (is_fft(layer) ? BASE_KERNEL(fft_inverse) : BASE_KERNEL(winograd_inverse))(
            layer, cell / across * layer->cell_h, cell % across * layer->cell_w, products + outs[i],
            column, columns, self);
}
