/* The smooth activations on float16, good to about its last bit. No step can overflow. */

/* 1 / (1 + exp(-x)), as 2^n * 2^f with |f| <= 1/2. Beyond the clamp it is within 2e-5 of its limit.
 */
INLINE vf v_sigmoid(vf x) {
    vf limited = v_clamp(x, v_splat(-10.75f), v_splat(9));
    vf shifted = v_fma(limited, v_splat(-1.442695f), v_splat(1536)); /* n is in its low bits */
    vf f = v_fma(limited, v_splat(-1.442695f), v_splat(1536) - shifted);
    vf p = v_fma(v_fma(f, v_splat(0.0555f), v_splat(0.2426f)), f, v_splat(0.6934f));
    p = v_fma(p, f, v_splat(1));
    vf divisor = (vf)((vu)p + ((vu)shifted << 10)) + v_splat(1);
    vf estimate = vrecpeq_f16(divisor);
    return estimate * vrecpsq_f16(divisor, estimate);
}

/* The lower limit keeps a very negative x from being multiplied by what the clamp leaves. With
 * its operands in the clamp's order, the two share one instruction. */
INLINE vf v_silu(vf x) { return v_max(v_splat(-10.75f), x) * v_sigmoid(x); }

/* The form with tanh is closer to the one with erf than float16 can tell. */
INLINE vf v_gelu(vf x) {
    vf low = v_max(x, v_splat(-5)), limited = v_min(low, v_splat(5));
    return low * v_sigmoid(limited * v_fma(limited * limited, v_splat(0.0701f), v_splat(1.6006f)));
}

float32x4_t convlet_activate_rare_neon(float32x4_t x, const convlet_activation *activation);

INLINE vf v_rare(vf x, const convlet_activation *activation) {
    float32x4_t low = convlet_activate_rare_neon(vcvt_f32_f16(vget_low_f16(x)), activation);
    float32x4_t high = convlet_activate_rare_neon(vcvt_high_f32_f16(x), activation);
    return vcvt_high_f16_f32(vcvt_f16_f32(low), high);
}

INLINE void v_silu_each(vf *x, int count) {
    EACH(i, count)
        x[i] = v_silu(x[i]);
}
