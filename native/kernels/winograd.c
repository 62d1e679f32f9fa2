/* Winograd's transforms of one cell: along its rows, then along its columns. */
#include "activation.h"
#include "spectral.h"
#include "winograd_lines.h"

INLINE void forward_vector(int size, convlet_element element, const char *const (*pixels)[MAX_SIZE],
                           int channel, int lanes, int zero, char *out, ptrdiff_t step) {
    vf half[MAX_SIZE][MAX_SIZE], d[MAX_SIZE], t[MAX_SIZE];
    for (int i = 0; i < size; i++) {
        EACH(j, size)
            d[j] =
                load_steps(pixels[i][j] + channel * element_bytes(element), lanes, element, zero);
        forward_line(size, d, t);
        EACH(j, size)
            half[j][i] = t[j];
    }
    bool integer = element == CONVLET_UINT8;
    out += channel * element_bytes(integer ? CONVLET_INT16 : REAL);
    for (int j = 0; j < size; j++) {
        forward_line(size, half[j], t);
        EACH(i, size) {
            if (integer)
                store_steps(out, t[i], LANES, CONVLET_INT16, 0);
            else
                v_store(out, t[i]);
            out += step;
        }
    }
}

INLINE void forward(int size, convlet_element element, const convlet_spectral *layer, int y, int x,
                    char *spectrum, ptrdiff_t step, const worker *self) {
    const convlet_window *w = &layer->window;
    const char *pixels[MAX_SIZE][MAX_SIZE], *in = locate(self, &w->in, 0, 0);
    char *blank = scratch(self, layer->blank_at);
    y -= w->pad_top, x -= w->pad_left;
    if (y < 0 || x < 0 || y + size > w->height || x + size > w->width)
        memset(blank, w->in.zero, (size_t)w->channels * element_bytes(element));
    for (int i = 0; i < size; i++)
        for (int j = 0; j < size; j++) {
            bool inside =
                (unsigned)(y + i) < (unsigned)w->height && (unsigned)(x + j) < (unsigned)w->width;
            pixels[i][j] =
                inside ? in + ((ptrdiff_t)(y + i) * w->width + x + j) * w->in.stride : blank;
        }
    int c = 0, channels = w->channels, zero = w->in.zero;
    const char *const(*table)[MAX_SIZE] = (const char *const(*)[MAX_SIZE])pixels;
    for (; c + LANES <= channels; c += LANES)
        forward_vector(size, element, table, c, LANES, zero, spectrum, step);
    if (c < channels)
        forward_vector(size, element, table, c, channels - c, zero, spectrum, step);
}

/* Where one vector of a cell's outputs goes. */
typedef struct {
    char *out;
    const char *residual;
    ptrdiff_t out_stride, residual_stride;
    int rows, columns, width, zero;
    convlet_activation activation;
} target;

/* `plain` promises a clamp and whole vectors. */
INLINE void inverse_vector(int size, convlet_element element, bool plain, const char *products,
                           ptrdiff_t step, vf bias, vf scale, const target *to, int offset,
                           int lanes) {
    bool integer = element == CONVLET_UINT8;
    vf half[MAX_SIZE][MAX_SIZE], m[MAX_SIZE], y[MAX_SIZE];
    for (int j = 0; j < size; j++) {
        EACH(i, size)
            m[i] = v_load(products), products += step;
        integer ? inverse_line_exact(size, m, y) : inverse_line(size, m, y);
        EACH(i, size - 2)
            half[i][j] = y[i];
    }
    for (ptrdiff_t i = 0; i < to->rows; i++) {
        integer ? inverse_line_exact(size, half[i], y) : inverse_line(size, half[i], y);
        EACH(j, size - 2)
            y[j] = integer ? requantized(size, y[j], bias, scale) : y[j] + bias;
        ptrdiff_t pixel = i * to->width;
        if (!integer && to->residual) {
            const char *residual = to->residual + pixel * to->residual_stride + offset;
            EACH(j, size - 2)
                if (j < to->columns)
                    y[j] += v_load_n(residual + j * to->residual_stride, lanes);
        }
        EACH(j, size - 2)
            y[j] = v_activate(y[j], plain || integer ? CONVLET_CLAMP : to->activation.kind,
                              &to->activation);
        char *out = to->out + pixel * to->out_stride + offset;
        if (plain && to->columns == size - 2)
            store_column(out, to->out_stride, y, size - 2, element, to->zero);
        else
            EACH(j, size - 2)
                if (j < to->columns)
                    store_steps(out + j * to->out_stride, y[j], lanes, element, to->zero);
    }
}

INLINE void inverse(int size, convlet_element element, const convlet_spectral *layer, int y, int x,
                    const char *products, int channel, int channels, const worker *self) {
    const convlet_window *w = &layer->window;
    int pixel = y * w->out_width + x;
    const target to = {.out = locate(self, &layer->out, pixel, channel),
                       .residual = locate(self, &layer->residual, pixel, channel),
                       .out_stride = layer->out.stride,
                       .residual_stride = layer->residual.stride,
                       .rows = min(size - 2, w->out_height - y),
                       .columns = min(size - 2, w->out_width - x),
                       .width = w->out_width,
                       .zero = layer->out.zero,
                       .activation = layer->activation};
    const real *biases = (real *)constant(self, layer->biases) + channel;
    const real *scales = (real *)constant(self, layer->scales) + channel;
    ptrdiff_t step = layer->products_step;
    int c = 0, bytes = element_bytes(element);
    for (; c + LANES <= channels && layer->activation.kind == CONVLET_CLAMP; c += LANES)
        inverse_vector(size, element, true, products + REAL_BYTES * c, step, v_load(biases + c),
                       v_load(scales + c), &to, c * bytes, LANES);
    for (target rest = to; c < channels; c += LANES)
        inverse_vector(size, element, false, products + REAL_BYTES * c, step, v_load(biases + c),
                       v_load(scales + c), &rest, c * bytes, min(LANES, channels - c));
}

INLINE void expand_weights(int size, const vf *kept, int count, char *out, ptrdiff_t step) {
    for (; count > 0; count--, kept += 9, out += VECTOR_BYTES) {
        vf half[MAX_SIZE][3], u[MAX_SIZE];
        EACH(line,
             ceil_div(9 * VECTOR_BYTES, 64)) /* the hardware's prefetcher stops at each page */
            __builtin_prefetch((const void *)((uintptr_t)kept + 2048 + 64 * line), 0, 2);
        EACH(j, 3) {
            const vf g[3] = {kept[j], kept[3 + j], kept[6 + j]};
            weight_line(size, g, u);
            EACH(i, size)
                half[i][j] = u[i];
        }
        char *to = out;
        EACH(i, size) {
            weight_line(size, half[i], u);
            EACH(j, size) {
                v_store(to, u[j]), to += step;
                OPAQUE(to);
            }
        }
    }
}

void BASE_KERNEL(winograd_weights)(const convlet_spectral *layer, const vf *kept, int count,
                                   char *out) {
    if (layer->size == 4)
        expand_weights(4, kept, count, out, layer->weights_step);
    else
        expand_weights(6, kept, count, out, layer->weights_step);
}

#define FOR_VARIANT(function, ...)                                                                 \
    if (holds_bytes(&layer->window.in))                                                            \
        layer->size == 4 ? function(4, CONVLET_UINT8, __VA_ARGS__)                                 \
                         : function(6, CONVLET_UINT8, __VA_ARGS__);                                \
    else if (layer->size == 4)                                                                     \
        function(4, REAL, __VA_ARGS__);                                                            \
    else                                                                                           \
        layer->size == 6 || REAL == CONVLET_FLOAT16 ? function(6, REAL, __VA_ARGS__)               \
                                                    : function(8, REAL, __VA_ARGS__)

void BASE_KERNEL(winograd_forward)(const convlet_spectral *layer, int y, int x, char *spectrum,
                                   ptrdiff_t step, const worker *self) {
    FOR_VARIANT(forward, layer, y, x, spectrum, step, self);
}

void BASE_KERNEL(winograd_inverse)(const convlet_spectral *layer, int y, int x,
                                   const char *products, int channel, int channels,
                                   const worker *self) {
    FOR_VARIANT(inverse, layer, y, x, products, channel, channels, self);
}
