/* The activations that a tile does not apply itself, on a panel's results while they are cached. */
#include "panel.h"

INLINE void activate_rows(int kind, const convlet_activation *activation, const gemm *job,
                          int vectors, int last_lanes) {
    for (int v = 0; v < vectors; v++) {
        char *out = job->out + v * job->out_step;
        int lanes = v == vectors - 1 ? last_lanes : LANES, count = job->count;
        const int32_t *outs = job->outs;
        int r = 0;
        for (; r + TOGETHER <= count && lanes == LANES; r += TOGETHER) {
            vf x[TOGETHER];
            EACH(i, TOGETHER)
                x[i] = v_load(out + outs[r + i]);
            v_activate_each(x, TOGETHER, kind, activation);
            EACH(i, TOGETHER)
                v_store(out + outs[r + i], x[i]);
        }
        for (; r < count; r++)
            v_store_n(out + outs[r], v_activate(v_load_n(out + outs[r], lanes), kind, activation),
                      lanes);
    }
}

void BASE_KERNEL(activate_columns)(const gemm *job, const convlet_activation *activation,
                                   int vectors, int last_lanes) {
#define ACTIVATE(kind) activate_rows(kind, activation, job, vectors, last_lanes)
    FOR_ACTIVATION(activation, ACTIVATE)
}
