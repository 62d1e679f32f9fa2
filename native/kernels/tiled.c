/* Convolution in a transformed domain, where each position of a tile is one GEMM over channels.
 * A block of tiles goes through transform, GEMM and inverse while it is in the cache. */
#include "tiled.h"

#include "gemm.h"

static int tiles_across(const convlet_tiled *layer) {
    return ceil_div(layer->window.out_width, layer->tile_w);
}

static void transform(const convlet_tiled *layer, int tile, int row, const worker *self) {
    int across = tiles_across(layer);
    (layer->fft ? BASE_KERNEL(fft_forward) : BASE_KERNEL(winograd_forward))(
        layer, tile / across * layer->tile_h, tile % across * layer->tile_w,
        locate(self, &layer->spectra, row, 0), self);
}

/* The forward transform as a step of its own, for layers whose tasks would all repeat it. */
void KERNEL(spectra)(const convlet_step *step, int task, worker *self) {
    transform(&step->tiled, task, task, self);
}

void KERNEL(tiled)(const convlet_step *step, int task, worker *self) {
    static const int32_t one_tap[] = {0};
    const convlet_tiled *layer = &step->tiled;
    const convlet_panels *panels = &layer->panels;
    int across = tiles_across(layer);
    int tiles = across * ceil_div(layer->window.out_height, layer->tile_h);
    int width = layer->task_panels * panels->vectors * LANES;
    int splits = ceil_div(panels->columns, width), column = task % splits * width;
    int first = task / splits * layer->block, count = min(layer->block, tiles - first);
    int columns = min(width, panels->columns - column);
    bool shared = layer->spectra.space == CONVLET_ARENA;

    for (int i = 0; i < count && !shared && self->staged != first; i++)
        transform(layer, first + i, i, self);
    self->staged = first;

    int32_t *rows = scratch(self, layer->rows_at), *outs = scratch(self, layer->outs_at);
    fill_offsets(rows, count, 0, layer->spectra.stride);
    fill_offsets(outs, count, 0, 4 * width);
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
        job.out = products + position * layer->products_step;
        multiply(&job, panels, weights, columns);
        weights += (ptrdiff_t)ceil_div(columns, LANES) * panels->vector_bytes;
    }

    for (int i = 0, tile = first; i < count; i++, tile++)
        (layer->fft ? BASE_KERNEL(fft_inverse) : BASE_KERNEL(winograd_inverse))(
            layer, tile / across * layer->tile_h, tile % across * layer->tile_w, products + outs[i],
            column, columns, self);
}
