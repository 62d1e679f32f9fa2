/* The transforms of Winograd's F(2, 3), F(4, 3) and F(6, 3), on cells of 4, 6 and 8 pixels.
 * Their points are 0, 1, -1, 2, -2, 1/2, -1/2 and infinity; transforms.py has the weights' side.
 *
 * The first two also serve 8-bit layers, and exactly: inputs transform to integers within 16 bits,
 * and sums may wrap around on the way as long as the final one fits. */
#include "activation.h"
#include "spectral.h"

enum { MAX_SIZE = 8 };

INLINE vf scaled_add(vf a, float factor, vf b) { return v_fma(a, v_splat(factor), b); }

INLINE void forward_line(int size, const vf *d, vf *t) {
    if (size == 4) {
        t[0] = d[0] - d[2], t[1] = d[1] + d[2], t[2] = d[2] - d[1], t[3] = d[3] - d[1];
    } else if (size == 6) {
        vf even1 = scaled_add(d[2], -4, d[4]), odd1 = scaled_add(d[1], -4, d[3]);
        vf even2 = d[4] - d[2], odd2 = d[3] - d[1];
        t[0] = scaled_add(d[0] - d[2], 4, even2);
        t[1] = even1 + odd1, t[2] = even1 - odd1;
        t[3] = scaled_add(odd2, 2, even2), t[4] = scaled_add(odd2, -2, even2);
        t[5] = scaled_add(odd2, -4, d[5] - d[3]);
    } else {
        t[0] = scaled_add(d[4] - d[2], 5.25f, d[0] - d[6]);
        t[7] = scaled_add(d[3] - d[5], 5.25f, d[7] - d[1]);
        vf even = scaled_add(d[4], -4.25f, d[2] + d[6]),
           odd = scaled_add(d[3], -4.25f, d[1] + d[5]);
        t[1] = even + odd, t[2] = even - odd;
        even = scaled_add(d[4], -1.25f, scaled_add(d[2], 0.25f, d[6]));
        odd = scaled_add(d[3], -1.25f, scaled_add(d[1], 0.25f, d[5]));
        t[3] = scaled_add(odd, 2, even), t[4] = scaled_add(odd, -2, even);
        even = scaled_add(d[4], -5, scaled_add(d[2], 4, d[6]));
        odd = scaled_add(d[3], -5, scaled_add(d[1], 4, d[5]));
        t[5] = scaled_add(odd, 0.5f, even), t[6] = scaled_add(odd, -0.5f, even);
    }
}

INLINE void inverse_line(int size, const vf *m, vf *y) {
    vf sum1 = m[1] + m[2], gap1 = m[1] - m[2];
    if (size == 4) {
        y[0] = m[0] + sum1, y[1] = gap1 + m[3];
        return;
    }
    vf sum2 = m[3] + m[4], gap2 = m[3] - m[4];
    y[0] = m[0] + sum1 + sum2;
    y[1] = scaled_add(gap2, 2, gap1), y[2] = scaled_add(sum2, 4, sum1);
    y[3] = scaled_add(gap2, 8, gap1);
    if (size == 6) {
        y[3] += m[5];
        return;
    }
    vf sum3 = m[5] + m[6], gap3 = m[5] - m[6];
    y[0] += sum3, y[1] = scaled_add(gap3, 0.5f, y[1]);
    y[2] = scaled_add(sum3, 0.25f, y[2]), y[3] = scaled_add(gap3, 0.125f, y[3]);
    y[4] = scaled_add(sum3, 0.0625f, scaled_add(sum2, 16, sum1));
    y[5] = scaled_add(gap3, 0.03125f, scaled_add(gap2, 32, gap1 + m[7]));
}

/* Integer weights are scaled by 2 or 24 each way, but F(4, 3)'s last row by only 6 to fit. */
INLINE void inverse_line_exact(int size, const vf *bits, vf *y) {
    vu m[MAX_SIZE];
    EACH(i, size)
        m[i] = (vu)bits[i];
    vu sum1 = m[1] + m[2], gap1 = m[1] - m[2];
    if (size == 4) {
        y[0] = (vf)(m[0] + sum1), y[1] = (vf)(gap1 + m[3]);
        return;
    }
    vu sum2 = m[3] + m[4], gap2 = m[3] - m[4];
    y[0] = (vf)(m[0] + sum1 + sum2), y[1] = (vf)(gap1 + (gap2 << 1));
    y[2] = (vf)(sum1 + (sum2 << 2)), y[3] = (vf)(gap1 + (gap2 << 3) + (m[5] << 2));
}

/* Divides by 2 * 2, or by 24 * 24 = 9 * 64. Modulo 2^32, 0x38e38e39 is a ninth. */
INLINE vi unscale(int size, vf bits) {
    return size == 4 ? (vi)bits >> 2 : (vi)((vu)bits * 0x38e38e39u) >> 6;
}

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
                v_narrow16(out, v_to_int(t[i]));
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
            if (j < to->columns) {
                ptrdiff_t pixel = i * to->width + j;
                vf value = integer ? v_to_float((vi)((vu)unscale(size, y[j]) + (vu)bias)) * scale
                                   : y[j] + bias;
                if (!integer && to->residual)
                    value += v_load_n(to->residual + pixel * to->residual_stride + offset, lanes);
                int kind = plain || integer ? CONVLET_CLAMP : to->activation.kind;
                store_steps(to->out + pixel * to->out_stride + offset,
                            v_activate(value, kind, &to->activation), lanes, element, to->zero);
            }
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
    const float *biases = (float *)constant(self, layer->biases) + channel;
    const float *scales = (float *)constant(self, layer->scales) + channel;
    ptrdiff_t step = layer->products_step;
    int c = 0, bytes = element_bytes(element);
    for (; c + LANES <= channels && layer->activation.kind == CONVLET_CLAMP; c += LANES)
        inverse_vector(size, element, true, products + 4 * c, step, v_load(biases + c),
                       v_load(scales + c), &to, c * bytes, LANES);
    for (target rest = to; c < channels; c += LANES)
        inverse_vector(size, element, false, products + 4 * c, step, v_load(biases + c),
                       v_load(scales + c), &rest, c * bytes, min(LANES, channels - c));
}

#define FOR_VARIANT(function, ...)                                                                 \
    if (layer->window.in.element == CONVLET_UINT8)                                                 \
        layer->size == 4 ? function(4, CONVLET_UINT8, __VA_ARGS__)                                 \
                         : function(6, CONVLET_UINT8, __VA_ARGS__);                                \
    else if (layer->size == 4)                                                                     \
        function(4, REAL, __VA_ARGS__);                                                            \
    else                                                                                           \
        layer->size == 6 ? function(6, REAL, __VA_ARGS__) : function(8, REAL, __VA_ARGS__)

void BASE_KERNEL(winograd_forward)(const convlet_spectral *layer, int y, int x, char *spectrum,
                                   ptrdiff_t step, const worker *self) {
    FOR_VARIANT(forward, layer, y, x, spectrum, step, self);
}

void BASE_KERNEL(winograd_inverse)(const convlet_spectral *layer, int y, int x,
                                   const char *products, int channel, int channels,
                                   const worker *self) {
    FOR_VARIANT(inverse, layer, y, x, products, channel, channels, self);
}
