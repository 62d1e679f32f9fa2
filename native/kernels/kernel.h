/* What every kernel includes. */
#ifndef CONVLET_KERNEL_H
#define CONVLET_KERNEL_H

#include "runtime.h"
#include "simd.h"

#define DECLARE(name) kernel KERNEL(name);
CONVLET_KERNELS(DECLARE)
void KERNEL(resize)(const convlet_resize_job *job);

INLINE int min(int a, int b) { return a < b ? a : b; }
INLINE int max(int a, int b) { return a > b ? a : b; }
INLINE int ceil_div(int a, int b) { return (a + b - 1) / b; }

INLINE void *constant(const worker *self, int64_t offset) {
    return self->spaces[CONVLET_CONSTANTS] + offset;
}

INLINE void *scratch(const worker *self, int64_t offset) {
    return self->spaces[CONVLET_SCRATCH] + offset;
}

INLINE int element_bytes(convlet_element element) {
    switch (element) {
    case CONVLET_FLOAT32: return 4;
    case CONVLET_INT16: return 2;
    case CONVLET_UINT8: return 1;
    }
    __builtin_unreachable();
}

/* The address of an element, or NULL if the view is absent. */
INLINE char *locate(const worker *self, const convlet_view *view, ptrdiff_t row, ptrdiff_t column) {
    if (view->space == CONVLET_NOWHERE)
        return NULL;
    char *first = self->spaces[view->space] + view->offset;
    return first + row * view->stride + column * element_bytes(view->element);
}

/* Reals as they are, or integers as steps from their zero point. */
INLINE vf load_steps(const char *p, int n, convlet_element element, int zero) {
    switch (element) {
    case CONVLET_FLOAT32: return v_load_n(p, n);
    case CONVLET_UINT8: return v_load_u8_n(p, n) - (float)zero;
    case CONVLET_INT16: break; /* which only a GEMM reads */
    }
    __builtin_unreachable();
}

/* The inverse, for steps that are already clamped. Rows of int16 have room for whole vectors. */
INLINE void store_steps(char *p, vf x, int n, convlet_element element, int zero) {
    switch (element) {
    case CONVLET_FLOAT32: v_store_n(p, x, n); break;
    case CONVLET_UINT8: v_narrow_n(p, (vi)((vu)v_to_int(x) + (uint32_t)zero), n); break;
    case CONVLET_INT16: v_narrow16(p, v_to_int(x)); break;
    }
}

/* Expands `call(element)` once for each type of step, so that its loops hold no switch. */
#define FOR_STEPS(element, call)                                                                   \
    switch (element) {                                                                             \
    case CONVLET_FLOAT32: call(CONVLET_FLOAT32); break;                                            \
    case CONVLET_UINT8: call(CONVLET_UINT8); break;                                                \
    case CONVLET_INT16: call(CONVLET_INT16); break;                                                \
    }

INLINE vf load_real(const convlet_view *view, const char *p, int n) {
    vf x = load_steps(p, n, view->element, view->zero);
    return view->element == CONVLET_UINT8 ? x * view->scale : x;
}

INLINE void store_real(const convlet_view *view, char *p, vf x, int n) {
    if (view->element == CONVLET_UINT8)
        x = v_clamp(x / view->scale, v_splat((float)-view->zero), v_splat(255.0f - view->zero));
    store_steps(p, x, n, view->element, view->zero);
}

#endif
