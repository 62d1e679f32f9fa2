/* The smooth activations on floats, each good to a few parts in ten million. */

/* exp(x) = 2^n * exp(r) with |r| <= ln(2) / 2. Saturates near the ends of the float range. */
INLINE void v_exp_each(vf *x, int count) {
    static const float terms[] = {0.0418979293f, 0.166676362f, 0.499991495f, 0.999999702f, 1.0f};
    vf shifted[TOGETHER], p[TOGETHER]; /* n is in the low bits of `shifted` */
    EACH(i, count)
        x[i] = v_clamp(x[i], v_splat(-87.0f), v_splat(88.0f));
    EACH(i, count)
        shifted[i] = v_fma(x[i], v_splat(1.44269504f), v_splat(12582912.0f));
    EACH(i, count)
        x[i] = v_fma(shifted[i] - 12582912.0f, v_splat(-0.693147181f), x[i]);
    EACH(i, count)
        p[i] = v_splat(0.00829031467f);
    EACH(k, 5)
        EACH(i, count) {
            p[i] = v_fma(p[i], x[i], v_splat(terms[k]));
            IN_THIS_ORDER(p[i]);
        }
    EACH(i, count)
        x[i] = (vf)((vu)p[i] + ((vu)shifted[i] << 23));
}

INLINE vf v_exp(vf x) {
    v_exp_each(&x, 1);
    return x;
}

INLINE vf v_abs(vf x) { return (vf)((vi)x & INT32_MAX); }
INLINE vf v_times_sigmoid(vf factor, vf x) { return factor / (v_exp(-x) + 1.0f); }

/* Formula 7.1.26 of Abramowitz and Stegun. */
INLINE vf v_erf(vf x) {
    vf t = 1.0f / v_fma(v_abs(x), v_splat(0.3275911f), v_splat(1));
    vf p = v_fma(t, v_splat(1.061405429f), v_splat(-1.453152027f));
    p = v_fma(p, t, v_splat(1.421413741f));
    p = v_fma(p, t, v_splat(-0.284496736f));
    p = v_fma(p, t, v_splat(0.254829592f));
    return (vf)((vi)v_abs(1.0f - p * t * v_exp(-x * x)) | ((vi)x & INT32_MIN));
}

/* The functions that no common classifier spends time in. */
vf KERNEL(activate_rare)(vf x, const convlet_activation *activation);
vf KERNEL(power)(vf x, vf exponent);

INLINE vf v_silu(vf x) { return v_times_sigmoid(x, x); }
INLINE vf v_gelu(vf x) { return x * v_fma(v_erf(x * 0.707106781f), v_splat(0.5f), v_splat(0.5f)); }
INLINE vf v_rare(vf x, const convlet_activation *activation) {
    return KERNEL(activate_rare)(x, activation);
}

INLINE void v_silu_each(vf *x, int count) {
    vf powers[TOGETHER];
    EACH(i, count)
        powers[i] = -x[i];
    v_exp_each(powers, count);
    EACH(i, count)
        x[i] /= powers[i] + 1.0f;
}
