/* Convolution in a transformed domain, where each position of a cell is one GEMM over channels.
 * A task's cells go through transform, GEMM and inverse while they are in the cache. Where that
 * would read the weights too often, each of the three is a step of its own, on all the cells. */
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

/* Some cells by some output channels. */
typedef struct {
    int first, count;
    int column, columns;
} cell_block;

static int cell_count(const convlet_spectral *layer) {
    return cells_across(layer) * ceil_div(layer->window.out_height, layer->cell_h);
}

/* The GEMMs of the positions from `position` to `end`. */
static void multiply_positions(const convlet_spectral *layer, cell_block block, ptrdiff_t position,
                               int end, const worker *self) {
    static const int32_t one_tap[] = {0};
    const convlet_panels *panels = &layer->panels;
    int row = layer->spectra.space == CONVLET_ARENA ? block.first : 0;
    int32_t *rows = scratch(self, layer->rows_at), *outs = scratch(self, layer->outs_at);
    fill_offsets(rows, block.count, 0, layer->spectra.stride);
    fill_offsets(outs, block.count, 0, layer->products.stride);
    const char *spectra = locate(self, &layer->spectra, row, 0);
    char *products = locate(self, &layer->products, 0, 0);
    ptrdiff_t position_bytes = (ptrdiff_t)ceil_div(block.columns, LANES) * panels->vector_bytes;
    int64_t before = (int64_t)block.column / LANES * panels->vector_bytes; /* for each position */
    char *weights;
    if (layer->compact) {
        weights = scratch(self, layer->weights_at);
        BASE_KERNEL(winograd_weights)(layer, constant(self, panels->weights + 9 * before),
                                      (int)(position_bytes / VECTOR_BYTES), weights);
        position_bytes = layer->weights_step;
    } else {
        weights = constant(self, panels->weights + layer->positions * before);
    }
    gemm job = {.rows = rows,
                .taps = one_tap,
                .count = block.count,
                .tap_count = 1,
                .depth = panels->depth,
                .outs = outs,
                .out_step = VECTOR_BYTES,
                .store = STORE_BARE};
    for (; position < end; position++) {
        job.in = spectra + position * layer->spectra_step;
        job.row_scales = cell_scale(layer, position, row, self);
        job.out = products + position * layer->products_step;
        multiply(&job, panels, weights + position * position_bytes, block.columns);
    }
}

/* The products of the block's first cell are in row `row`. */
static void transform_back(const convlet_spectral *layer, cell_block block, int row,
                           const worker *self) {
    int across = cells_across(layer);
    const char *products = locate(self, &layer->products, row, 0);
    for (int cell = block.first; cell < block.first + block.count; cell++) {
        (is_fft(layer) ? BASE_KERNEL(fft_inverse) : BASE_KERNEL(winograd_inverse))(
            layer, cell / across * layer->cell_h, cell % across * layer->cell_w, products,
            block.column, block.columns, self);
        products += layer->products.stride;
    }
}

void KERNEL(spectral_products)(const convlet_step *step, int task, worker *self) {
    const convlet_spectral *layer = &step->spectral;
    cell_block all = {.count = cell_count(layer), .columns = layer->panels.columns};
    multiply_positions(layer, all, task, task + 1, self);
}

void KERNEL(spectral_outputs)(const convlet_step *step, int task, worker *self) {
    const convlet_spectral *layer = &step->spectral;
    cell_block one = {.first = task, .count = 1, .columns = layer->panels.columns};
    transform_back(layer, one, task, self);
}

void KERNEL(spectral)(const convlet_step *step, int task, worker *self) {
    const convlet_spectral *layer = &step->spectral;
    int width = layer->task_panels * layer->panels.vectors * LANES;
    int splits = ceil_div(layer->panels.columns, width);
    cell_block block = {.first = task / splits * layer->task_cells,
                        .column = task % splits * width};
    block.count = min(layer->task_cells, cell_count(layer) - block.first);
    block.columns = min(width, layer->panels.columns - block.column);

    if (layer->spectra.space != CONVLET_ARENA && self->staged != block.first)
        for (int i = 0; i < block.count; i++)
            transform(layer, block.first + i, i, self);
    self->staged = block.first;
    multiply_positions(layer, block, 0, layer->positions, self);
    transform_back(layer, block, 0, self);
}
