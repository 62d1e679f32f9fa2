/* The inner loops of depthwise convolution and pooling: one vector of channels, for seven or eight
 * neighbouring outputs at once. */
#include "kernel.h"

enum { MAX_ABREAST = 8, MAX_KERNEL = 7, MAX_REACH = 2 * MAX_ABREAST + MAX_KERNEL };

/* What a plane's constants start with, one vector each. */
enum { BIAS, SCALE, FIRST_TAP };

/* Every field is a compile-time constant, so that each form gets a loop of its own. */
typedef struct {
    convlet_combine combine;
    int size;   /* of a square, undilated kernel; or ANY_WINDOW */
    int stride; /* along a row */
    int abreast;
} window_form;

enum { ANY_WINDOW = 0 };

/* Where the windows of one output row lie in one plane. */
typedef struct {
    const char *plane;
    const int32_t *rows; /* from the row that the kernel's first row meets */
    const vf *constants;
} window_source;

/* One row of the kernel. Each input is loaded once, for all the outputs that see it. */
INLINE void add_kernel_row(window_form form, vf *sums, const vf *in, const vf *taps) {
    const int reach = (form.abreast - 1) * form.stride + form.size;
    vf weights[MAX_KERNEL], values[MAX_REACH];
    EACH(k, form.size)
        weights[k] = taps[k];
#if REGISTERS >= 32 /* tap by tap, so that no sum waits for the one before */
    EACH(x, reach) {
        values[x] = in[x];
        KEEP_IN_REGISTER(values[x]);
    }
    EACH(k, form.size)
        EACH(i, form.abreast) {
            PIN(sums[i], i);
            sums[i] = v_accumulate(sums[i], values[i * form.stride + k], weights[k]);
        }
#else /* input by input, so that each is used up at once */
    EACH(x, reach) {
        values[x] = in[x];
        KEEP_IN_REGISTER(values[x]);
        EACH(k, form.size) {
            int i = (x - k) / form.stride;
            if (x >= k && (x - k) % form.stride == 0 && i < form.abreast) {
                PIN(sums[i], i);
                sums[i] = v_accumulate(sums[i], values[x], weights[k]);
            }
        }
    }
#endif
    EACH(i, form.abreast)
        PIN(sums[i], i);
}

INLINE void weigh_square(window_form form, vf *sums, const window_source *from, int x) {
    const char *corner = from->plane + (ptrdiff_t)x * form.stride * VECTOR_BYTES;
    const vf *taps = from->constants + FIRST_TAP;
    EACH(i, form.abreast)
        sums[i] = from->constants[BIAS];
    if (form.size == 3) {
        EACH(ky, 3)
            add_kernel_row(form, sums, (const vf *)(corner + from->rows[ky]), taps + 3 * ky);
    } else {
        NOT_UNROLLED for (int ky = 0; ky < form.size; ky++, taps += form.size)
            add_kernel_row(form, sums, (const vf *)(corner + from->rows[ky]), taps);
    }
}

/* Neighbouring windows share their columns' maxima. */
INLINE void largest_of_square(window_form form, vf *largest, const window_source *from, int x) {
    const vf *in[MAX_KERNEL];
    vf columns[MAX_REACH];
    EACH(ky, form.size)
        in[ky] = (const vf *)(from->plane + from->rows[ky]) + x * form.stride;
    EACH(i, form.abreast)
        EACH(k, form.size) {
            int c = i * form.stride + k;
            if (i == 0 || k >= form.size - form.stride) {
                columns[c] = in[0][c];
                EACH(ky, form.size - 1)
                    columns[c] = v_larger(columns[c], in[ky + 1][c]);
            }
            largest[i] = k == 0 ? columns[c] : v_larger(largest[i], columns[c]);
        }
}

INLINE void combine_any(window_form form, vf *results, const window_source *from, int x,
                        const convlet_window *w) {
    bool largest = form.combine == CONVLET_LARGEST;
    const vf *tap = from->constants + FIRST_TAP;
    ptrdiff_t stride = w->stride_w;
    EACH(i, form.abreast)
        results[i] = largest ? v_splat(LOWEST_REAL) : from->constants[BIAS];
    for (int ky = 0; ky < w->kernel_h; ky++) {
        const vf *in = (const vf *)(from->plane + from->rows[ky * w->dilation_h]) + x * stride;
        for (int k = 0; k < w->kernel_w; k++, in += w->dilation_w, tap++)
            EACH(i, form.abreast)
                results[i] = largest ? v_larger(results[i], in[i * stride])
                                     : v_accumulate(results[i], in[i * stride], *tap);
    }
}

/* The outputs from column `x` on. */
INLINE void combine_windows(window_form form, vf *results, const window_source *from, int x,
                            const convlet_window *w) {
    if (form.size == ANY_WINDOW)
        combine_any(form, results, from, x, w);
    else if (form.combine == CONVLET_LARGEST)
        largest_of_square(form, results, from, x);
    else
        weigh_square(form, results, from, x);
}
