/* Activation functions on vectors. */
#ifndef CONVLET_ACTIVATION_H
#define CONVLET_ACTIVATION_H

#include "kernel.h"

/* How many vectors to activate together. One exponential is a chain of some sixty cycles, and a
 * core does not look far enough ahead to overlap several by itself. */
enum { TOGETHER = 4 };

#define NO_ACTIVATION                                                                              \
    ((convlet_activation){.kind = CONVLET_CLAMP, .alpha = -INFINITY, .beta = INFINITY})

#ifdef WITH_HALF_LANES
#include "half_functions.h"
#else
#include "float_functions.h"
#endif

#ifdef WITH_SCALED_I16
#include "rough_functions.h"
#endif

INLINE vf v_hard_sigmoid(vf x, float slope, float offset) {
    return v_clamp(v_fma(x, v_splat(slope), v_splat(offset)), v_splat(0), v_splat(1));
}

INLINE vf v_hard_swish(vf x) { return x * v_hard_sigmoid(x, 1.0f / 6, 0.5f); }

/* With a constant `kind`, only that case is compiled. */
INLINE vf v_activate(vf x, int kind, const convlet_activation *activation) {
    switch (kind) {
    case CONVLET_CLAMP: return v_clamp(x, v_splat(activation->alpha), v_splat(activation->beta));
    case CONVLET_HARD_SWISH: return v_hard_swish(x);
    case CONVLET_SILU: return v_silu(x);
    case CONVLET_GELU: return v_gelu(x);
#ifdef WITH_SCALED_I16
    case CONVLET_ROUGH_SILU: return v_rough_silu(x);
    case CONVLET_ROUGH_GELU: return v_rough_gelu(x);
#endif
    default: return v_rare(x, activation);
    }
}

INLINE void v_activate_each(vf *x, int count, int kind, const convlet_activation *activation) {
    if (kind == CONVLET_SILU)
        v_silu_each(x, count);
    else
        EACH(i, count)
            x[i] = v_activate(x[i], kind, activation);
}

/* Expands `call(kind)` once for each case above, so that its loops hold no switch. */
#define FOR_ACTIVATION(activation, call)                                                           \
    switch ((activation)->kind) {                                                                  \
    case CONVLET_CLAMP: call(CONVLET_CLAMP); break;                                                \
    case CONVLET_HARD_SWISH: call(CONVLET_HARD_SWISH); break;                                      \
    case CONVLET_SILU: call(CONVLET_SILU); break;                                                  \
    case CONVLET_GELU: call(CONVLET_GELU); break;                                                  \
    case CONVLET_ROUGH_SILU: call(CONVLET_ROUGH_SILU); break;                                      \
    case CONVLET_ROUGH_GELU: call(CONVLET_ROUGH_GELU); break;                                      \
    default: call(-1);                                                                             \
    }

#endif
