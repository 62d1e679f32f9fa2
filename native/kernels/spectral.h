/* The transforms of one cell, for Winograd and for the FFT. They are vectorised over channels. */
#ifndef CONVLET_SPECTRAL_H
#define CONVLET_SPECTRAL_H

#include "kernel.h"

/* Transforms the cell whose first output is (y, x). Each position's channels go to `spectrum`,
 * `step` bytes apart, in whole vectors. */
typedef void forward_transform(const convlet_spectral *layer, int y, int x, char *spectrum,
                               ptrdiff_t step, const worker *self);

/* Transforms `channels` channels from `channel` on back, and finishes and stores the outputs. */
typedef void inverse_transform(const convlet_spectral *layer, int y, int x, const char *products,
                               int channel, int channels, const worker *self);

forward_transform BASE_KERNEL(winograd_forward), BASE_KERNEL(fft_forward);
inverse_transform BASE_KERNEL(winograd_inverse), BASE_KERNEL(fft_inverse);

/* Expands `count` vectors of compact weights, each with its nine values side by side. */
void BASE_KERNEL(winograd_weights)(const convlet_spectral *layer, const vf *kept, int count,
                                   char *out);

#endif
