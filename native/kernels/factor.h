/* A computed matrix as the right side of a GEMM. */
#ifndef CONVLET_FACTOR_H
#define CONVLET_FACTOR_H

#include "kernel.h"

/* Packs the matrix that starts `offset` bytes into the factor's view, as bare panels. */
void KERNEL(pack_factor)(const convlet_factor *factor, int32_t offset, const worker *self);

#endif
