/* Measures rows of floats, and scales them to 16-bit integers. */
#include "scaling.h"

#ifdef WITH_SCALED_I16
#include "activation.h"

#define four_sqrt _mm_sqrt_ps
#define four_max _mm_max_ps
#define four_all(mask) (_mm_movemask_ps((four)(mask)) == 15)

enum { ROWS = 4 }; /* measured together, which shares the work of adding across lanes */

/* Between these, a sum of squares has neither overflowed nor lost anything that counts. */
#define LEAST_SQUARES 1e-24f
#define MOST_SQUARES 1e37f
#define SHORTEST 1e-33 /* a shorter row would need a factor beyond the floats */

INLINE four sums_of_squares(const char *const *rows, int depth) {
    vf sums[ROWS] = {0};
    int c = 0;
    for (; c + LANES <= depth; c += LANES)
        EACH(r, ROWS) {
            vf x = v_load(rows[r] + 4 * c);
            sums[r] = v_fma(x, x, sums[r]);
        }
    if (c < depth)
        EACH(r, ROWS) {
            vf x = v_load_part(rows[r] + 4 * c, depth - c);
            sums[r] = v_fma(x, x, sums[r]);
        }
    return v_four_totals(sums);
}

INLINE bool trustworthy(four squares) {
    return four_all((squares > LEAST_SQUARES) & (squares < MOST_SQUARES));
}

INLINE vf largest_magnitudes(vf largest, const char *values, ptrdiff_t count) {
    vu bits = (vu)largest; /* as integers, magnitudes keep their order and a NaN is the largest */
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        bits = v_max_unsigned(bits, (vu)v_abs(v_load(values + 4 * i)));
    if (i < count)
        bits = v_max_unsigned(bits, (vu)v_abs(v_load_part(values + 4 * i, (int)(count - i))));
    return (vf)bits;
}

/* For the rare row of huge or tiny values, and the less rare one of zeros. */
NOINLINE double careful_length(const char *row, int depth) {
    if (v_largest(largest_magnitudes(v_splat(0), row, depth)) == 0)
        return 0;
    double squares = 0;
    for (int c = 0; c < depth; c++)
        squares += (double)((const float *)row)[c] * ((const float *)row)[c];
    return sqrt(squares);
}

static float factor_for(double length) {
    return isfinite(length) ? (float)(CONVLET_INPUT_LENGTH / fmax(length, SHORTEST)) : NAN;
}

void BASE_KERNEL(scale_rows)(const rows_to_scale *job) {
    const rows_to_scale j = *job; /* a copy that no store can alias */
    for (int first = 0; first < j.count; first += ROWS) {
        const char *in[ROWS];
        ptrdiff_t index[ROWS];
        EACH(r, ROWS) { /* the last row stands in for those past it */
            index[r] = min(first + r, j.count - 1);
            in[r] = j.in + j.rows[index[r]];
        }
        four squares = sums_of_squares(in, j.depth);
        four factors = (float)CONVLET_INPUT_LENGTH / four_sqrt(squares);
        if (!trustworthy(squares))
            EACH(r, ROWS)
                if (!(squares[r] > LEAST_SQUARES && squares[r] < MOST_SQUARES))
                    factors[r] = factor_for(careful_length(in[r], j.depth));
        four steps = 1 / factors;
        EACH(r, ROWS) {
            char *out = j.out + index[r] * j.out_stride;
            vf factor = v_splat(factors[r]);
            int c = 0;
            for (; c + 2 * LANES <= j.depth; c += 2 * LANES)
                v_scale_two(out + 2 * c, v_load(in[r] + 4 * c), v_load(in[r] + 4 * (c + LANES)),
                            factor);
            NOT_UNROLLED for (; c < j.depth; c += LANES) {
                vf x = v_load_n(in[r] + 4 * c, min(LANES, j.depth - c));
                v_narrow16(out + 2 * c, v_to_int(x * factor));
            }
            *(float *)(j.scales + index[r] * j.scales_step) = steps[r];
        }
    }
}

/* Pixels too narrow to fill a vector are judged by the largest value of any. */
static double longest_narrow_pixel(const convlet_window *w, const char *in, int count) {
    vf largest = v_splat(0);
    if (w->plane)
        for (ptrdiff_t c = 0; c < w->channels; c++)
            largest = largest_magnitudes(largest, in + c * w->plane, count);
    else
        largest = largest_magnitudes(largest, in, (ptrdiff_t)count * w->channels);
    return sqrt(w->channels) * v_largest(largest);
}

double BASE_KERNEL(longest_pixel)(const convlet_window *w, const char *in, int first, int count) {
    ptrdiff_t stride = w->in.stride;
    in += first * stride;
    if (w->plane || (w->channels < 8 && stride == 4 * w->channels))
        return longest_narrow_pixel(w, in, count);
    four largest = {0};
    double careful = 0;
    for (int i = 0; i < count; i += ROWS) {
        const char *pixels[ROWS];
        EACH(r, ROWS)
            pixels[r] = in + min(i + r, count - 1) * stride;
        four squares = sums_of_squares(pixels, w->channels);
        if (trustworthy(squares)) {
            largest = four_max(largest, squares);
            continue;
        }
        for (int r = 0; r < ROWS; r++) {
            double length = careful_length(pixels[r], w->channels);
            if (!isfinite(length))
                return length;
            careful = fmax(careful, length);
        }
    }
    return fmax(careful,
                sqrtf(fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3]))));
}

float BASE_KERNEL(scale_run)(char *values, ptrdiff_t count, double length) {
    vf factor = v_splat(factor_for(length));
    for (ptrdiff_t i = 0; i < count; i += 2 * LANES)
        v_scale_two(values + 2 * i, v_load(values + 4 * i), v_load(values + 4 * (i + LANES)),
                    factor);
    return 1 / factor[0];
}
#endif
