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

INLINE int element_bytes(const convlet_view *view) { return view->quantized ? view->quantized : 4; }

/* The address of an element, or NULL if the view is absent. */
INLINE char *locate(const worker *self, const convlet_view *view, ptrdiff_t row, ptrdiff_t column) {
    if (view->space == CONVLET_NOWHERE)
        return NULL;
    char *first = self->spaces[view->space] + view->offset;
    return first + row * view->stride + column * element_bytes(view);
}

/* Floats as they are, or bytes as steps from their zero point. */
INLINE vf load_steps(const char *p, int n, bool quantized, int zero) {
    return quantized ? v_load_u8_n(p, n) - (float)zero : v_load_n(p, n);
}

/* The inverse, for steps that are already clamped. Rows of int16 have room for whole vectors. */
INLINE void store_steps(char *p, vf x, int n, int quantized, int zero) {
    if (quantized == 2)
        v_narrow16(p, v_to_int(x));
    else if (quantized)
        v_narrow_n(p, (vi)((vu)v_to_int(x) + (uint32_t)zero), n);
    else
        v_store_n(p, x, n);
}

INLINE vf load_real(const convlet_view *view, const char *p, int n) {
    return view->quantized ? load_steps(p, n, true, view->zero) * view->scale : v_load_n(p, n);
}

INLINE void store_real(const convlet_view *view, char *p, vf x, int n) {
    if (view->quantized)
        x = v_clamp(x / view->scale, v_splat((float)-view->zero), v_splat(255.0f - view->zero));
    store_steps(p, x, n, view->quantized != 0, view->zero);
}

#endif
