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
    case CONVLET_FLOAT16:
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

#include "elements.h"

#endif
