/* SiLU and GELU for the precision "fast": good to two parts in ten thousand, which is what scaling
 * to 16 bits loses anyway, in half the instructions. */

/* 1 + 2^x, as 2^n * 2^f with |f| <= 1/2. */
INLINE vf v_rough_one_plus_exp2(vf x) {
#ifdef WITH_SCALEF
    vf f = v_fraction(x);
#else
    x = v_clamp(x, v_splat(-125), v_splat(126));
    vf shifted = x + 12582912.0f; /* n is in its low bits */
    vf f = x - (shifted - 12582912.0f);
#endif
    vf p = v_fma(v_fma(f, v_splat(0.0551715530f), v_splat(0.242611364f)), f, v_splat(0.693261027f));
    p = v_fma(p, f, v_splat(0.999928057f));
#ifdef WITH_SCALEF
    return v_times_exp2(p, x - f) + 1.0f;
#else
    return (vf)((vu)p + ((vu)shifted << 23)) + 1.0f;
#endif
}

#ifndef v_rough_quotient
#define v_rough_quotient(a, b) ((a) / (b))
#endif

INLINE vf v_rough_silu(vf x) {
    return v_rough_quotient(x, v_rough_one_plus_exp2(x * -1.44269504f));
}

/* x times the sigmoid of an odd polynomial, which was fitted to within 3e-5 of GELU. */
INLINE vf v_rough_gelu(vf x) {
    vf square = v_min(v_splat(36), x * x);
    vf p = v_fma(square, v_splat(0.00101426311f), v_splat(-0.106775724f));
    p = v_fma(p, square, v_splat(-2.30112134f));
    return v_rough_quotient(x, v_rough_one_plus_exp2(x * p));
}
