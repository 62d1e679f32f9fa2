/* The activation functions that are called rather than inlined. */
#include "activation.h"

static float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }

static vf each_lane(vf x, float (*function)(float)) {
    for (int i = 0; i < LANES; i++)
        x[i] = function(x[i]);
    return x;
}

vf KERNEL(activate_rare)(vf x, const convlet_activation *activation) {
    float alpha = activation->alpha;
    switch (activation->kind) {
    case CONVLET_LEAKY_RELU: return v_select(x < 0, x * alpha, x);
    case CONVLET_HARD_SIGMOID: return v_hard_sigmoid(x, alpha, activation->beta);
    case CONVLET_SIGMOID: return v_times_sigmoid(v_splat(1), x);
    case CONVLET_TANH: /* uses the series near zero, where the subtraction would cancel */
        return v_select(v_abs(x) < 0.05f, x - x * x * x * (1.0f / 3),
                        v_times_sigmoid(v_splat(2), x + x) - 1.0f);
    case CONVLET_GELU_TANH: return v_times_sigmoid(x, x * (x * x * 0.0713548163f + 1.59576912f));
    case CONVLET_ERF: return v_erf(x);
    case CONVLET_ELU: return v_select(x < 0, (v_exp(x) - 1.0f) * alpha, x);
    case CONVLET_SOFTPLUS: return each_lane(x, softplus);
    case CONVLET_EXP: return v_exp(x);
    case CONVLET_LOG: return each_lane(x, logf);
    case CONVLET_SQRT: return v_sqrt(x);
    default: return v_abs(x);
    }
}

vf KERNEL(power)(vf x, vf exponent) {
    for (int i = 0; i < LANES; i++)
        x[i] = exponent[i] == 2 ? x[i] * x[i] : powf(x[i], exponent[i]);
    return x;
}
