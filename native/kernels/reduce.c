/* Global pooling, and any other sum, mean or maximum down the rows. */
#include "kernel.h"

/* Several vectors at once hide the latency of adding, and keep the order of each sum the same on
 * every instruction set. */
INLINE void reduce_vectors(convlet_element element, int vectors, int lanes, const convlet_reduce *r,
                           const char *in, char *out) {
    bool maximum = r->op == CONVLET_MAX;
    int zero = r->in.zero, step = LANES * element_bytes(element);
    vf totals[4];
    EACH(v, vectors)
        totals[v] = v_splat(maximum ? -INFINITY : 0);
    for (ptrdiff_t row = 0; row < r->count; row++)
        EACH(v, vectors) {
            vf x = load_steps(in + row * r->in.stride + v * step, lanes, element, zero);
            totals[v] = maximum ? v_larger(totals[v], x) : totals[v] + x;
        }
    EACH(v, vectors)
        store_real(&r->out, out + v * LANES * element_bytes(r->out.element), totals[v] * r->factor,
                   lanes);
}

void KERNEL(reduce)(const convlet_step *step, int task, worker *self) {
    const convlet_reduce *r = &step->reduce;
    int splits = ceil_div(r->columns, r->task_columns), outer = task / splits;
    int c = task % splits * r->task_columns, end = min(c + r->task_columns, r->columns);
    while (c < end) {
        const char *in = locate(self, &r->in, (ptrdiff_t)outer * r->count, c);
        char *out = locate(self, &r->out, outer, c);
        int vectors = c + 4 * LANES <= end ? 4 : 1;
        if (vectors == 1)
            reduce_vectors(r->in.element, 1, min(LANES, end - c), r, in, out);
        else if (r->in.element == CONVLET_FLOAT32)
            reduce_vectors(CONVLET_FLOAT32, 4, LANES, r, in, out);
        else if (r->in.element == CONVLET_UINT8)
            reduce_vectors(CONVLET_UINT8, 4, LANES, r, in, out);
        else
            reduce_vectors(CONVLET_FLOAT16, 4, LANES, r, in, out);
        c += vectors * LANES;
    }
}
