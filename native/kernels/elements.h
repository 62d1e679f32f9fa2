/* Loads and stores that convert between a view's elements and a vector's lanes.
 *
 * `load_steps` gives reals as they are, and integers as steps from their zero point. `store_steps`
 * is its inverse, for steps that are already clamped. FOR_STEPS expands `call(element)` once for
 * each type of step, so that its loops hold no switch. A `vtotal` adds vectors up in float32. */
#ifdef WITH_HALF_LANES /* these kernels see only float16 */

INLINE vf load_steps(const char *p, int n, convlet_element element, int zero) {
    (void)element, (void)zero;
    return v_load_n(p, n);
}

INLINE void store_steps(char *p, vf x, int n, convlet_element element, int zero) {
    (void)element, (void)zero;
    v_store_n(p, x, n);
}

#define FOR_STEPS(element, call) call(REAL);

typedef float32x4x2_t vtotal;

INLINE vtotal add_to_total(vtotal sum, const vf *x, int count) {
    vf few = x[0];
    for (int i = 1; i < count; i++)
        few += x[i];
    return (vtotal){
        {sum.val[0] + vcvt_f32_f16(vget_low_f16(few)), sum.val[1] + vcvt_high_f32_f16(few)}};
}

INLINE vtotal add_totals(vtotal a, vtotal b) {
    return (vtotal){{a.val[0] + b.val[0], a.val[1] + b.val[1]}};
}

#else

INLINE vf load_halves(const char *p, int n) {
#ifdef WITH_F16_ELEMENTS
    if (n == LANES)
        return v_load_halves(p);
    uint16_t halves[LANES] = {0};
    for (int i = 0; i < n && i < LANES; i++)
        halves[i] = ((const volatile uint16_t *)p)[i];
    return v_load_halves(halves);
#else
    (void)p, (void)n;
    __builtin_unreachable();
#endif
}

INLINE void store_halves(char *p, vf x, int n) {
#ifdef WITH_F16_ELEMENTS
    if (n == LANES) {
        v_store_halves(p, x);
        return;
    }
    uint16_t halves[LANES]; /* the other lanes hold anything, and must not signal an overflow */
    v_store_halves(halves, v_select(v_lane_numbers() < n, x, v_splat(0)));
    for (int i = 0; i < n && i < LANES; i++)
        ((volatile uint16_t *)p)[i] = halves[i];
#else
    (void)p, (void)x, (void)n;
    __builtin_unreachable();
#endif
}

INLINE vf load_steps(const char *p, int n, convlet_element element, int zero) {
    switch (element) {
    case CONVLET_FLOAT32: return v_load_n(p, n);
    case CONVLET_FLOAT16: return load_halves(p, n);
    case CONVLET_UINT8:
        return n == LANES ? v_load_byte_steps(p, zero) : v_load_u8_n(p, n) - (float)zero;
    case CONVLET_INT16: break; /* which only a GEMM reads */
    }
    __builtin_unreachable();
}

/* Rows of int16 have room for whole vectors. */
INLINE void store_steps(char *p, vf x, int n, convlet_element element, int zero) {
    switch (element) {
    case CONVLET_FLOAT32: v_store_n(p, x, n); break;
    case CONVLET_FLOAT16: store_halves(p, x, n); break;
    case CONVLET_UINT8: v_store_byte_row(p, &x, 1, n, zero); break;
    case CONVLET_INT16: v_store_short_steps(p, x); break;
    }
}

#define FOR_STEPS(element, call)                                                                   \
    switch (element) {                                                                             \
    case CONVLET_FLOAT32: call(CONVLET_FLOAT32); break;                                            \
    case CONVLET_UINT8: call(CONVLET_UINT8); break;                                                \
    case CONVLET_INT16: call(CONVLET_INT16); break;                                                \
    case CONVLET_FLOAT16: __builtin_unreachable();                                                 \
    }

typedef vf vtotal;

INLINE vtotal add_to_total(vtotal sum, const vf *x, int count) {
    for (int i = 0; i < count; i++)
        sum += x[i];
    return sum;
}

INLINE vtotal add_totals(vtotal a, vtotal b) { return a + b; }

#endif

/* Whole vectors for `count` pixels, which are `stride` bytes apart. `count` is a constant. */
INLINE void store_column(char *p, ptrdiff_t stride, const vf *x, int count, convlet_element element,
                         int zero) {
#ifndef WITH_HALF_LANES
    if (element == CONVLET_UINT8) {
        v_store_byte_column(p, stride, x, count, zero);
        return;
    }
#endif
    EACH(i, count) {
        store_steps(p, x[i], LANES, element, zero);
        p += stride;
        OPAQUE(p);
    }
}

INLINE bool holds_bytes(const convlet_view *view) {
    return REAL == CONVLET_FLOAT32 && view->element == CONVLET_UINT8;
}

INLINE vf load_real(const convlet_view *view, const char *p, int n) {
    vf x = load_steps(p, n, view->element, view->zero);
    return holds_bytes(view) ? x * v_splat(view->scale) : x;
}

INLINE void store_real(const convlet_view *view, char *p, vf x, int n) {
    if (holds_bytes(view))
        x = v_clamp(x / v_splat(view->scale), v_splat((float)-view->zero),
                    v_splat(255.0f - view->zero));
    store_steps(p, x, n, view->element, view->zero);
}
