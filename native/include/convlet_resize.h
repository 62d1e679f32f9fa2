/* Pixels in, a model's input out: antialiased resize, crop, channel order and
 * normalisation. */
#ifndef CONVLET_RESIZE_H
#define CONVLET_RESIZE_H

#include <stdint.h>

/* One axis of the image. Any orientation and any layout is a choice of first pixel and steps. */
typedef struct {
    int64_t step;     /* bytes from one source pixel to the next, of either sign */
    int32_t length;   /* source pixels */
    int32_t out;      /* output pixels */
    int32_t out_step; /* elements from one output pixel to the next */
    double start;     /* where the first output pixel begins, in source pixels */
    double scale;     /* source pixels per output pixel */
    int32_t taps;     /* at least the filter's width, or else `length`; never more
                         than `length` */
    int32_t *first;   /* scratch: out */
    float *weights;   /* scratch: out * taps */

    /* With chroma, that of source pixel i lies ((chroma_offset + i) >> chroma_shift) * chroma_step
     * bytes on. The shift is 1 where two pixels share a sample, or else 0. */
    int64_t chroma_step;
    int32_t chroma_offset, chroma_shift;
} convlet_resize_axis;

/* From YUV to RGB, in 16 bits. Only blue's sum may exceed them. */
typedef struct {
    int16_t black;                           /* the luma of black */
    int16_t luma;                            /* in 1/128 levels for each level above black */
    int16_t red_v, green_u, green_v, blue_u; /* in 1/64 levels */
} convlet_yuv_matrix;

typedef struct {
    const uint8_t *pixels; /* the top left one */
    int32_t pixel_bytes;   /* 1 for grey; 4 for red, green, blue and one that is
                              ignored */
    const uint8_t *u, *v;  /* NULL, or the chroma that makes one-byte pixels YUV */
    convlet_yuv_matrix yuv;
    int32_t to_gray;          /* filter the luma of pixels, not their colours */
    int32_t bicubic;          /* or else bilinear */
    convlet_resize_axis x, y; /* x is filtered first; a caller may swap them */

    float *band;  /* scratch: 16 * the source columns under the filters */
    float *ring;  /* scratch: (y.taps + 3) * 4 * (x.out rounded up to 16) */
    uint8_t *row; /* scratch: 4 * (x.out rounded up to 16) */

    /* Channel c of the output is tables[256 * c + byte order[c] of the resized
     * pixel]. */
    int32_t channels; /* 1 or 3 */
    int32_t order[3];
    const void *tables;
    int32_t element_bytes; /* of the tables and the output: 1, 2 or 4 */
    int32_t channel_step;  /* in elements */
    void *output;
} convlet_resize_job;

#endif
