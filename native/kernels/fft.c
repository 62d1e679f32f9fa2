/* The transforms of FFT convolution, on square cells whose side is a power of two.
 *
 * Cells overlap in the input and each keeps the outputs that did not wrap around (overlap-save).
 * The arithmetic equals overlap-add's, but no two tasks write the same pixel, and the activation
 * can be fused.
 *
 * Two real rows are transformed as one complex row, and only columns 0 to size / 2 of the
 * spectrum exist. A complex product is three real ones: a frequency a + bi becomes the
 * positions a + b, a and b, which meet the weights c, d - c and c + d. */
#include "activation.h"
#include "spectral.h"

typedef struct {
    vf re, im;
} complex_vector;

/* The table: cosine and sine of -2 pi k / size, then k with its bits reversed. */
typedef struct {
    float re, im;
    int32_t reversed;
} twiddle;

/* In place, from bit-reversed order to natural order. Swapping re and im around it inverts. */
static void fft(complex_vector *z, int size, const twiddle *table) {
    for (complex_vector *q = z; q < z + size; q += 4) { /* two stages that need no multiplying */
        complex_vector a = {q[0].re + q[1].re, q[0].im + q[1].im};
        complex_vector b = {q[0].re - q[1].re, q[0].im - q[1].im};
        complex_vector c = {q[2].re + q[3].re, q[2].im + q[3].im};
        complex_vector d = {q[2].im - q[3].im, q[3].re - q[2].re};
        q[0] = (complex_vector){a.re + c.re, a.im + c.im};
        q[1] = (complex_vector){b.re + d.re, b.im + d.im};
        q[2] = (complex_vector){a.re - c.re, a.im - c.im};
        q[3] = (complex_vector){b.re - d.re, b.im - d.im};
    }
    for (int half = 4, step = size / 8; half < size; half *= 2, step /= 2)
        for (int k = 0; k < half; k++) {
            vf c = v_splat(table[k * step].re), s = v_splat(table[k * step].im);
            for (int i = k; i < size; i += 2 * half) {
                complex_vector a = z[i], b = z[i + half];
                vf re = v_fma(b.re, c, -(b.im * s)), im = v_fma(b.re, s, b.im * c);
                z[i] = (complex_vector){a.re + re, a.im + im};
                z[i + half] = (complex_vector){a.re - re, a.im - im};
            }
        }
}

static vf load_pixel(const convlet_window *w, const char *in, int y, int x, int lanes) {
    bool inside = (unsigned)y < (unsigned)w->height && (unsigned)x < (unsigned)w->width;
    return inside ? v_load_n(in + ((ptrdiff_t)y * w->width + x) * w->in.stride, lanes) : v_splat(0);
}

void BASE_KERNEL(fft_forward)(const convlet_spectral *layer, int y, int x, char *spectrum,
                              ptrdiff_t step, const worker *self) {
    const convlet_window *w = &layer->window;
    const twiddle *table = constant(self, layer->twiddles);
    int size = layer->size;
    complex_vector *line = scratch(self, layer->work_at), *columns = line + size;
    y -= w->pad_top, x -= w->pad_left;
    for (int c = 0; c < w->channels; c += LANES) {
        const char *in = locate(self, &w->in, 0, c);
        int lanes = min(LANES, w->channels - c);
        for (int i = 0; i < size; i += 2) {
            for (int j = 0; j < size; j++)
                line[table[j].reversed] =
                    (complex_vector){load_pixel(w, in, y + i, x + j, lanes),
                                     load_pixel(w, in, y + i + 1, x + j, lanes)};
            fft(line, size, table);
            for (int j = 0; j <= size / 2; j++) { /* separates the two rows, doubled */
                complex_vector p = line[j], q = line[(size - j) & (size - 1)];
                columns[j * size + table[i].reversed] = (complex_vector){p.re + q.re, p.im - q.im};
                columns[j * size + table[i + 1].reversed] =
                    (complex_vector){p.im + q.im, q.re - p.re};
            }
        }
        char *out = spectrum + 4 * c;
        for (complex_vector *z = columns; z <= columns + size / 2 * size; z += size) {
            fft(z, size, table);
            for (int i = 0; i < size; i++, out += 3 * step) {
                v_store(out, z[i].re + z[i].im);
                v_store(out + step, z[i].re);
                v_store(out + 2 * step, z[i].im);
            }
        }
    }
}

static void store_pixel(const convlet_spectral *layer, int y, int x, int channel, int lanes,
                        vf value, const worker *self) {
    int pixel = y * layer->window.out_width + x;
    const char *residual = locate(self, &layer->residual, pixel, channel);
    value += v_load((float *)constant(self, layer->biases) + channel);
    value += residual ? v_load_n(residual, lanes) : v_splat(0);
    value = v_activate(value, layer->activation.kind, &layer->activation);
    v_store_n(locate(self, &layer->out, pixel, channel), value, lanes);
}

/* Until the last loop, `re` holds imaginary parts and `im` real ones. */
void BASE_KERNEL(fft_inverse)(const convlet_spectral *layer, int y, int x, const char *products,
                              int channel, int channels, const worker *self) {
    const twiddle *table = constant(self, layer->twiddles);
    int size = layer->size, rows = min(layer->cell_h, layer->window.out_height - y);
    int width = min(layer->cell_w, layer->window.out_width - x);
    ptrdiff_t step = layer->products_step;
    complex_vector *line = scratch(self, layer->work_at), *columns = line + size;
    for (int c = 0; c < channels; c += LANES) {
        const char *in = products + 4 * c;
        int lanes = min(LANES, channels - c);
        for (complex_vector *z = columns; z <= columns + size / 2 * size; z += size) {
            for (int i = 0; i < size; i++, in += 3 * step)
                z[table[i].reversed] = (complex_vector){v_load(in) + v_load(in + step),
                                                        v_load(in) - v_load(in + 2 * step)};
            fft(z, size, table);
        }
        for (int i = 0; i < rows; i += 2) {
            for (int j = 0; j <= size / 2; j++) {
                complex_vector p = columns[j * size + i], q = columns[j * size + i + 1];
                line[table[(size - j) & (size - 1)].reversed] =
                    (complex_vector){q.im - p.re, p.im + q.re};
                line[table[j].reversed] = (complex_vector){p.re + q.im, p.im - q.re};
            }
            fft(line, size, table);
            for (int j = 0; j < width; j++) {
                store_pixel(layer, y + i, x + j, channel + c, lanes, line[j].im, self);
                if (i + 1 < rows)
                    store_pixel(layer, y + i + 1, x + j, channel + c, lanes, line[j].re, self);
            }
        }
    }
}
