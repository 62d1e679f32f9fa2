/* Products of two computed tensors, and attention, which is two of those around a softmax.
 *
 * A task takes some rows of one matrix, or of one head. Its scores never leave scratch space, and
 * a thread that gets consecutive tasks packs the right sides only once. */
#include "activation.h"
#include "factor.h"
#include "gemm.h"
#include "scaling.h"

/* One entry of a product's table: where a matrix starts in each view. */
typedef struct {
    int32_t left, right, values, bias, out;
} matrix_offsets;

/* Rows of floats, `stride` bytes apart. */
typedef struct {
    char *first;
    int stride, count;
} row_set;

/* Multiplies `left` by a packed factor, into whole vectors at `out_at`. */
static row_set multiply_by(const convlet_product *p, row_set left, const convlet_factor *factor,
                           int64_t out_at, const worker *self) {
    static const int32_t one_tap[] = {0};
    const convlet_panels *panels = &factor->panels;
    int32_t *rows = scratch(self, p->rows_at), *outs = scratch(self, p->outs_at);
    row_set out = {.first = scratch(self, out_at),
                   .stride = (ceil_div(panels->columns, LANES) | 1) * VECTOR_BYTES,
                   .count = left.count};
    gemm job = {.in = left.first,
                .rows = rows,
                .taps = one_tap,
                .row_scales = scratch(self, p->scales_at),
                .count = left.count,
                .tap_count = 1,
                .depth = panels->depth,
                .out = out.first,
                .outs = outs,
                .out_step = VECTOR_BYTES,
                .store = STORE_BARE};
    fill_offsets(rows, left.count, 0, left.stride);
    fill_offsets(outs, left.count, 0, out.stride);
#ifdef WITH_SCALED_I16
    if (panels->format == CONVLET_SCALED_I16) {
        int pitch = (ceil_div(factor->depth, LANES) | 1) * LANES * 2;
        job.in = scratch(self, p->scaled_at);
        BASE_KERNEL(scale_rows)(&(rows_to_scale){.in = left.first,
                                                 .rows = rows,
                                                 .count = left.count,
                                                 .depth = factor->depth,
                                                 .out = scratch(self, p->scaled_at),
                                                 .out_stride = pitch,
                                                 .scales = scratch(self, p->scales_at),
                                                 .scales_step = 4});
        fill_offsets(rows, left.count, 0, pitch);
    }
#endif
    multiply(&job, panels, scratch(self, panels->weights), panels->columns);
    return out;
}

/* Scales a row of scores and adds its bias. Gives the largest. */
INLINE float prepare_scores(vf *row, int keys, float scale, const char *bias) {
    vf largest = v_splat(-INFINITY);
    for (int key = 0; key < keys; key += LANES, row++) {
        int lanes = min(LANES, keys - key);
        vf x = *row * scale;
        if (bias)
            x += v_load_n(bias + 4 * key, lanes);
        if (lanes < LANES)
            x = v_select(v_lane_numbers() < lanes, x, v_splat(-INFINITY));
        *row = x;
        largest = v_larger(largest, x);
    }
    return v_largest(largest);
}

/* A softmax without its division, which is cheaper after the second product. Returns the sum. */
INLINE float exponentials(vf *row, int vectors, float largest) {
    vf total = v_splat(0);
    int v = 0;
    for (; v + TOGETHER <= vectors; v += TOGETHER) {
        vf x[TOGETHER];
        EACH(i, TOGETHER)
            x[i] = row[v + i] - largest;
        v_exp_each(x, TOGETHER);
        EACH(i, TOGETHER)
            total += row[v + i] = x[i];
    }
    for (; v < vectors; v++)
        total += row[v] = v_exp(row[v] - largest);
    return v_total(total);
}

/* Turns scores into weights, and notes what each row of results is to be multiplied by. */
static void weigh(const convlet_product *p, row_set scores, const char *bias, float *factors) {
    int keys = p->right.panels.columns, vectors = ceil_div(keys, LANES);
    for (ptrdiff_t r = 0; r < scores.count; r++)
        factors[r] = prepare_scores((vf *)(scores.first + r * scores.stride), keys, p->scale,
                                    bias ? bias + r * p->bias.stride : NULL);
    for (ptrdiff_t r = 0; r < scores.count; r++) {
        bool masked = factors[r] == -INFINITY;
        vf *row = (vf *)(scores.first + r * scores.stride);
        float total = exponentials(row, vectors, masked ? 0 : factors[r]);
        factors[r] = masked ? 0 : 1 / total;
    }
}

static void store_rows(row_set results, int columns, const float *factors, char *out,
                       ptrdiff_t stride) {
    for (ptrdiff_t r = 0; r < results.count; r++)
        for (int c = 0; c < columns; c += LANES) {
            vf x = v_load(results.first + r * results.stride + 4 * c);
            v_store_n(out + r * stride + 4 * c, factors ? x * factors[r] : x,
                      min(LANES, columns - c));
        }
}

void KERNEL(product)(const convlet_step *step, int task, worker *self) {
    const convlet_product *p = &step->product;
    int splits = ceil_div(p->rows, p->task_rows), matrix = task / splits;
    int first = task % splits * p->task_rows;
    matrix_offsets at = ((const matrix_offsets *)constant(self, p->offsets))[matrix];
    bool attends = p->values.panels.columns > 0;
    if (self->staged != matrix) {
        KERNEL(pack_factor)(&p->right, at.right, self);
        if (attends)
            KERNEL(pack_factor)(&p->values, at.values, self);
        self->staged = matrix;
    }
    row_set left = {.first = locate(self, &p->left, first, 0) + at.left,
                    .stride = p->left.stride,
                    .count = min(p->task_rows, p->rows - first)};
    row_set results = multiply_by(p, left, &p->right, p->products_at, self);
    char *out = locate(self, &p->out, first, 0) + at.out;
    if (attends) {
        const char *bias = locate(self, &p->bias, first, 0);
        float *factors = scratch(self, p->factors_at);
        weigh(p, results, bias ? bias + at.bias : NULL, factors);
        results = multiply_by(p, results, &p->values, p->mixed_at, self);
        store_rows(results, p->values.panels.columns, factors, out, p->out.stride);
    } else {
        store_rows(results, p->right.panels.columns, NULL, out, p->out.stride);
    }
}
