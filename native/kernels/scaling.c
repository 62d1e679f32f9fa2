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

/* `lanes` values from column `c` on. With `gate`, times its values for those columns. */
INLINE vf load_gated(const char *row, const char *gate, int c, int lanes) {
    vf x = v_load_n(row + 4 * c, lanes);
    return gate ? x * v_load_n(gate + 4 * c, lanes) : x;
}

INLINE four sums_of_squares(const char *const *rows, const char *gate, int depth) {
    vf sums[ROWS] = {0};
    int c = 0;
    for (; c + LANES <= depth; c += LANES)
        EACH(r, ROWS) {
            vf x = load_gated(rows[r], gate, c, LANES);
            sums[r] = v_fma(x, x, sums[r]);
        }
    if (c < depth)
        EACH(r, ROWS) {
            vf x = load_gated(rows[r], gate, c, (depth - c) % LANES);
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

/* The slow path for a row's L2 norm, where its values are huge, tiny or all zero. */
NOINLINE double careful_length(const char *row, const float *gate, int depth) {
    if (v_largest(largest_magnitudes(v_splat(0), row, depth)) == 0)
        return 0;
    double squares = 0;
    for (int c = 0; c < depth; c++) {
        double x = ((const float *)row)[c] * (gate ? gate[c] : 1);
        squares += x * x;
    }
    return sqrt(squares);
}

static float factor_for(double length) {
    return isfinite(length) ? (float)(CONVLET_INPUT_LENGTH / fmax(length, SHORTEST)) : NAN;
}

/* What rows from `first` on are to be multiplied by. The last row stands in for those past it. */
INLINE four measure(const rows_to_scale *job, const char *gate, int first) {
    const char *in[ROWS];
    EACH(r, ROWS)
        in[r] = job->in + job->rows[min(first + r, job->count - 1)];
    four squares = sums_of_squares(in, gate, job->depth);
    four factors = (float)CONVLET_INPUT_LENGTH / four_sqrt(squares);
    if (__builtin_expect(!trustworthy(squares), 0))
        EACH(r, ROWS)
            if (!(squares[r] > LEAST_SQUARES && squares[r] < MOST_SQUARES))
                factors[r] = factor_for(careful_length(in[r], (const float *)gate, job->depth));
    return factors;
}

INLINE void convert(char *out, const char *in, const char *gate, int depth, vf factor) {
    int c = 0;
    for (; c + 2 * LANES <= depth; c += 2 * LANES)
        v_scale_two(out + 2 * c, load_gated(in, gate, c, LANES),
                    load_gated(in, gate, c + LANES, LANES), factor);
    if (c + LANES <= depth) {
        v_narrow16(out + 2 * c, v_to_int(load_gated(in, gate, c, LANES) * factor));
        c += LANES;
    }
    if (c < depth)
        v_narrow16(out + 2 * c, v_to_int(load_gated(in, gate, c, (depth - c) % LANES) * factor));
}

/* Computing a row's factor has a long latency, so many are started before the first is used: as
 * many as keep their rows in the first-level cache. */
INLINE void scale_rows(const rows_to_scale job, const char *gate) {
    enum { MOST_ROWS = 32, CACHED_FLOATS = 4096 };
    int batch = min(max(CACHED_FLOATS / job.depth / ROWS, 1) * ROWS, MOST_ROWS);
    for (int first = 0; first < job.count; first += batch) {
        int count = min(batch, job.count - first);
        float factors[MOST_ROWS], steps[MOST_ROWS];
        for (int r = 0; r < count; r += ROWS) {
            four measured = measure(&job, gate, first + r);
            _mm_storeu_ps(factors + r, measured);
            _mm_storeu_ps(steps + r, 1 / measured);
        }
        for (ptrdiff_t r = 0, row = first; r < count; r++, row++) {
            convert(job.out + row * job.out_stride, job.in + job.rows[row], gate, job.depth,
                    v_splat(factors[r]));
            *(float *)(job.scales + row * job.scales_step) = steps[r];
        }
    }
}

void BASE_KERNEL(scale_rows)(const rows_to_scale *job) {
    if (job->gate)
        scale_rows(*job, job->gate);
    else
        scale_rows(*job, NULL);
}

/* For pixels too narrow to fill a vector, the bound comes from the largest value in any of them. */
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
        four squares = sums_of_squares(pixels, NULL, w->channels);
        if (trustworthy(squares)) {
            largest = four_max(largest, squares);
            continue;
        }
        for (int r = 0; r < ROWS; r++) {
            double length = careful_length(pixels[r], NULL, w->channels);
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
