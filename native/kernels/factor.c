/* Packs a computed matrix into panels, as the compiler does with weights. */
#include "factor.h"

#include "activation.h"
#include "gemm.h"
#include "scaling.h"

/* Where one vector of columns goes: its first row, and the bytes from there to the next. */
typedef struct {
    char *first;
    ptrdiff_t step;
    int lanes; /* how many lanes hold a column */
} column_vector;

static column_vector place(const convlet_panels *panels, int vector, const worker *self) {
    int start = vector / panels->vectors * panels->vectors;
    int width = min(panels->vectors, ceil_div(panels->columns, LANES) - start);
    char *panel = scratch(self, panels->weights + (int64_t)start * panels->vector_bytes);
    return (column_vector){.first = panel + (vector - start) * VECTOR_BYTES,
                           .step = width * VECTOR_BYTES,
                           .lanes = min(LANES, panels->columns - vector * LANES)};
}

static void copy_words(column_vector to, const char *in, ptrdiff_t stride, int words) {
    for (ptrdiff_t i = 0; i < words; i++)
        v_store(to.first + i * to.step, v_load_n(in + i * stride, to.lanes));
}

/* Each of the source's rows becomes a lane. Lanes past the last repeat it. */
static void transpose_words(column_vector to, const char *in, ptrdiff_t stride, int words) {
    for (int word = 0; word < words; word += LANES) {
        int count = min(LANES, words - word);
        vf square[LANES];
        EACH(i, LANES)
            square[i] = v_load_n(in + min(i, to.lanes - 1) * stride + 4 * word, count);
        v_transpose(square);
        EACH(i, LANES)
            if (i < count)
                v_store(to.first + (word + i) * to.step, square[i]);
    }
}

#ifdef WITH_SCALED_I16
static void scale_rows_to_lanes(column_vector to, const char *in, ptrdiff_t stride, int depth,
                                char *work) {
    int32_t rows[LANES];
    ptrdiff_t pitch = ceil_div(depth, LANES) * LANES * 2;
    fill_offsets(rows, to.lanes, 0, (int)stride);
    v_store(to.first, v_splat(0));
    BASE_KERNEL(scale_rows)(&(rows_to_scale){.in = in,
                                             .rows = rows,
                                             .count = to.lanes,
                                             .depth = depth,
                                             .out = work,
                                             .out_stride = pitch,
                                             .scales = to.first,
                                             .scales_step = 4});
    to.first += to.step;
    transpose_words(to, work, pitch, ceil_div(depth, 2));
}

/* Scales each lane to int16. Its largest value is found first, so its squares cannot overflow. */
static void scale_lanes(column_vector to, const char *in, ptrdiff_t stride, int depth) {
    vf largest = v_splat(1e-30f), squares = v_splat(0);
    for (ptrdiff_t i = 0; i < depth; i++)
        largest = v_max(largest, v_abs(v_load_n(in + i * stride, to.lanes)));
    vf unit = 1 / v_min(largest, v_splat(1e37f));
    for (ptrdiff_t i = 0; i < depth; i++) {
        vf x = v_load_n(in + i * stride, to.lanes) * unit;
        squares = v_fma(x, x, squares);
    }
    vf factor = (float)CONVLET_INPUT_LENGTH / v_sqrt(v_max(v_splat(1), squares)) * unit;
    v_store(to.first, 1 / factor);
    for (ptrdiff_t i = 0; i < depth; i += 2) {
        vf even = v_load_n(in + i * stride, to.lanes);
        vf odd = i + 1 < depth ? v_load_n(in + (i + 1) * stride, to.lanes) : v_splat(0);
        vu word = ((vu)v_to_int(even * factor) & 0xffff) | (vu)v_to_int(odd * factor) << 16;
        v_store(to.first + (1 + i / 2) * to.step, (vf)word);
    }
}
#endif

void KERNEL(pack_factor)(const convlet_factor *factor, int32_t offset, const worker *self) {
    ptrdiff_t stride = factor->in.stride;
    const char *in = locate(self, &factor->in, 0, 0) + offset;
    for (int v = 0; v * LANES < factor->panels.columns; v++) {
        column_vector to = place(&factor->panels, v, self);
        const char *from = in + v * LANES * (factor->transposed ? stride : 4);
#ifdef WITH_SCALED_I16
        if (factor->panels.format == CONVLET_SCALED_I16) {
            if (factor->transposed)
                scale_rows_to_lanes(to, from, stride, factor->depth,
                                    scratch(self, factor->work_at));
            else
                scale_lanes(to, from, stride, factor->depth);
            continue;
        }
#endif
        (factor->transposed ? transpose_words : copy_words)(to, from, stride, factor->depth);
    }
}
