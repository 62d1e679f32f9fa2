/* Depthwise convolution and pooling, seven or eight outputs at a time. */
#include "depthwise.h"

#include <float.h>

#include "activation.h"

enum { MAX_TILE = 8, MAX_KERNEL = 7 };

/* One vector of channels. Results are clamped, and stored `stride` bytes apart. */
typedef struct {
    const char *plane;
    const vf *weights;
    char *out;
    ptrdiff_t stride;
    float low, high;
    int quantized, zero; /* as in the output's view */
} pass;

INLINE void combine(bool maximum, vf *sums, int i, vf x, vf weight) {
    PIN(sums[i], i);
    sums[i] = maximum ? v_max(sums[i], x) : v_accumulate(sums[i], x, weight);
}

/* With a constant kernel width and stride, each input is loaded once for all its outputs. */
INLINE void add_row(vf *sums, int tile, int width, int stride, bool maximum, const vf *in,
                    const vf *taps) {
    int reach = (tile - 1) * stride + width;
    vf weights[MAX_KERNEL], values[2 * MAX_TILE + MAX_KERNEL];
    EACH(k, width)
        weights[k] = maximum ? v_splat(0) : taps[k];
    EACH(x, reach) {
        values[x] = in[x];
        KEEP_IN_REGISTER(values[x]);
        EACH(k, REGISTERS < 32 ? width : 0) { /* each input is used up at once */
            int i = (x - k) / stride;
            if (x >= k && (x - k) % stride == 0 && i < tile)
                combine(maximum, sums, i, values[x], weights[k]);
        }
    }
    EACH(k, REGISTERS < 32 ? 0 : width) /* no sum waits for the one before */
        EACH(i, tile)
            combine(maximum, sums, i, values[i * stride + k], weights[k]);
}

INLINE void store_tile(int tile, int quantized, const vf *sums, int x, int width, const pass *p) {
    vf low = v_splat(p->low), high = v_splat(p->high), scale = p->weights[1];
    ptrdiff_t stride = p->stride;
    char *out = p->out + x * stride;
    int zero = p->zero;
    EACH(i, tile)
        if (x + i < width) {
            store_steps(out, v_clamp(quantized ? sums[i] * scale : sums[i], low, high), LANES,
                        quantized, zero);
            out += stride;
        }
}

/* A `width` of 0 stands for any kernel width, stride and dilation. */
INLINE void slide(int tile, int width, int stride, bool maximum, const convlet_window *window,
                  const int32_t *rows, const pass *p) {
    int out_width = window->out_width, kernel_h = window->kernel_h;
    int step = width ? stride : window->stride_w;
    const char *plane = p->plane;
    const vf *weights = p->weights;
    for (int x = 0; x < out_width; x += tile) {
        vf sums[MAX_TILE];
        EACH(i, tile)
            sums[i] = maximum ? v_splat(-FLT_MAX) : weights[0];
        const vf *taps = weights + 2;
        int ky = 0;
        do {
            const vf *in = (const vf *)(plane + rows[ky]) + x * step;
            if (width)
                add_row(sums, tile, width, stride, maximum, in, taps);
            for (int k = 0; !width && k < window->kernel_w; k++, in += window->dilation_w)
                EACH(i, tile)
                    combine(maximum, sums, i, in[i * step], taps[maximum ? 0 : k]);
            taps += maximum ? 0 : width ? width : window->kernel_w;
            EACH(i, tile)
                PIN(sums[i], i);
        } while (++ky < kernel_h);
        if (!p->quantized)
            store_tile(tile, 0, sums, x, out_width, p);
        else if (p->quantized == 1)
            store_tile(tile, 1, sums, x, out_width, p);
        else
            store_tile(tile, 2, sums, x, out_width, p);
    }
}

typedef void slider(const convlet_window *window, const int32_t *rows, const pass *p);

/* Kernel width, stride and whether it is a maximum. The first that fits is used. */
#define VARIANTS(X)                                                                                \
    X(3, 1, 0)                                                                                     \
    X(3, 2, 0) X(5, 1, 0) X(5, 2, 0) X(7, 1, 0) X(0, 0, 0) X(3, 1, 1) X(3, 2, 1) X(0, 0, 1)
#define SLIDER(tile, width, stride, maximum)                                                       \
    static void slide_##tile##_##width##_##stride##_##maximum(                                     \
        const convlet_window *window, const int32_t *rows, const pass *p) {                        \
        slide(tile, width, stride, maximum, window, rows, p);                                      \
    }
#define SLIDERS(width, stride, maximum)                                                            \
    SLIDER(7, width, stride, maximum) SLIDER(8, width, stride, maximum)
VARIANTS(SLIDERS)

static slider *choose_slider(const convlet_block *block) {
    const convlet_window *w = &block->window;
#define TRY(width, stride, is_maximum)                                                             \
    if (block->maximum == is_maximum &&                                                            \
        (!width || (w->kernel_w == width && w->stride_w == stride && w->dilation_w == 1)))         \
        return block->tile == 7 ? slide_7_##width##_##stride##_##is_maximum                        \
                                : slide_8_##width##_##stride##_##is_maximum;
    VARIANTS(TRY)
    return NULL;
}

/* Everything that `slide` leaves out. Gives the sum of what it stored. */
INLINE vf finish(int kind, int quantized, bool plain, const convlet_block *block, const vf *sums,
                 vf scale, const float *factors, char *out, int lanes) {
    convlet_activation activation = block->activation;
    ptrdiff_t stride = block->out.stride;
    int zero = block->out.zero, width = block->window.out_width;
    vf total = v_splat(0);
    for (int x = 0; x < width; x += TOGETHER) { /* `sums` has room for a whole last group */
        vf values[TOGETHER];
        EACH(i, TOGETHER) {
            values[i] =
                !plain && factors && x + i < width ? sums[x + i] * factors[x + i] : sums[x + i];
            values[i] = plain ? values[i] : values[i] * scale;
        }
        v_activate_each(values, TOGETHER, kind, &activation);
        EACH(i, TOGETHER)
            if (x + i < width) {
                store_steps(out, values[i], plain ? LANES : lanes, quantized, zero);
                total += values[i], out += stride;
            }
    }
    return total;
}

void BASE_KERNEL(depthwise)(const convlet_block *block, const depthwise_row *row,
                            const worker *self) {
    const convlet_window *window = &block->window;
    const convlet_activation *activation = &block->activation;
    slider *run = choose_slider(block);
    int per_vector = 2 + (block->maximum ? 0 : window->kernel_h * window->kernel_w);
    const vf *weights = (vf *)constant(self, block->weights) + row->channel / LANES * per_vector;
    const float *factors =
        block->has_factors ? (float *)constant(self, block->factors) + row->pixel : NULL;
    bool bytes = block->out.quantized, scaled = factors || window->in.quantized != bytes;
    vf *sums = scratch(self, block->row_at);
    for (int v = 0; v < row->vectors; v++, weights += per_vector) {
        int lanes = min(LANES, window->channels - row->channel - v * LANES);
        bool plain = lanes == LANES && !scaled;
        const char *plane = row->planes + (ptrdiff_t)v * block->ring_plane;
        char *out = row->out + v * LANES * element_bytes(&block->out);
        if (plain && !row->totals && activation->kind == CONVLET_CLAMP) {
            run(window, row->rows,
                &(pass){plane, weights, out, block->out.stride, activation->alpha, activation->beta,
                        block->out.quantized, block->out.zero});
            continue;
        }
        run(window, row->rows,
            &(pass){plane, weights, (char *)sums, VECTOR_BYTES, -INFINITY, INFINITY, 0, 0});
        vf total;
#define FINISH(kind, bytes, plain)                                                                 \
    total = finish(kind, bytes, plain, block, sums, weights[1], factors, out, lanes)
#define FINISH_FLOATS(kind) FINISH(kind, 0, true)
        if (!plain)
            FINISH(activation->kind, block->out.quantized, false);
        else
            FOR_ACTIVATION(activation, FINISH_FLOATS)
        if (row->totals)
            row->totals[v] += total;
    }
}
