/* ARMv8.2's half-precision arithmetic: 32 registers of eight float16. The kernels that are
 * compiled over this serve the sets that have it, for layers whose tensors are float16. */
#include <arm_neon.h>

#define WITH_HALF_LANES
#define LANES 8
#define REGISTERS 32
#define TILE_ROWS(vectors) ((vectors) <= 2 ? 8 : (vectors) == 3 ? 6 : (vectors) == 4 ? 5 : 1)
#define I8_DEPTH_UNIT 0
#define I8_INPUT_OFFSET 0

#define REAL CONVLET_FLOAT16
#define LOWEST_REAL (-65504.0f)
typedef float16_t real;
typedef float16x8_t vf;
typedef int16x8_t vi;
typedef uint16x8_t vu;

INLINE vf v_load(const void *p) { return vld1q_f16(p); }
INLINE void v_store(void *p, vf x) { vst1q_f16(p, x); }
INLINE vf v_splat(float x) { return vdupq_n_f16((real)x); }
INLINE vf v_fma(vf a, vf b, vf c) { return vfmaq_f16(c, a, b); }
INLINE vf v_min(vf a, vf b) { return vminq_f16(a, b); }
INLINE vf v_max(vf a, vf b) { return vmaxq_f16(a, b); }
#define v_larger v_max

/* In pieces of four, two and one lanes. */
INLINE vf v_load_part(const void *p, int n) {
    const real *in = p;
    uint64_t rest = 0;
    if (n & 1)
        rest = *(const uint16_t *)(in + n - 1);
    if (n & 2)
        rest = rest << 32 | (uint32_t)load_i32(in + (n & 4));
    return n & 4 ? vcombine_f16(vld1_f16(in), vcreate_f16(rest))
                 : vcombine_f16(vcreate_f16(rest), vcreate_f16(0));
}

INLINE void v_store_part(void *p, vf x, int n) {
    real *out = p;
    uint64_t rest = ((uint64x2_t)x)[0];
    if (n & 4)
        memcpy(out, &rest, 8), rest = ((uint64x2_t)x)[1], out += 4;
    if (n & 2)
        memcpy(out, &rest, 4), rest >>= 32, out += 2;
    if (n & 1)
        memcpy(out, &rest, 2);
}

INLINE vf v_load_floats(const void *p) {
    return vcvt_high_f16_f32(vcvt_f16_f32(vld1q_f32(p)), vld1q_f32((const float *)p + 4));
}

INLINE void v_store_interleaved(void *p, vf a, vf b, vf c) {
    vst3q_f16(p, (float16x8x3_t){{a, b, c}});
}

INLINE vf v_accumulate(vf sum, vf a, vf b) {
    __asm__("fmla %0.8h, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

#include "neon_tiles.h"

INLINE row_slice slice_load_word(const char *at, ptrdiff_t row) {
    row_slice slice;
    __asm__("ldr %h0, %1" : "=w"(slice) : "m"(*(const real *)(at + row)));
    return slice;
}

/* A lane of halves can be read from the low sixteen registers only, and the rows fit there. */
INLINE vf v_fma_word(vf sum, vf weights, row_word row, int i) {
#define FMLA(lane) WITH_LANE(lane, "fmla %0.8h, %1.8h, %2.h[%c3]", "x")
    switch (i) { FMLA(0) FMLA(1) FMLA(2) FMLA(3) FMLA(4) FMLA(5) FMLA(6) FMLA(7) }
    return sum;
}
