/* ARMv8.0, and optionally the dot product and i8mm extensions: 32 registers of four floats. */
#include <arm_neon.h>

#define LANES 4
#define REGISTERS 32
#define TILE_ROWS(vectors) ((vectors) <= 2 ? 8 : (vectors) == 3 ? 6 : (vectors) == 4 ? 5 : 1)
#define I16_LANE_RUN 1
#define I8_INPUT_OFFSET 128 /* its byte multiplies are signed */
#define WITH_BYTE_STEPS
#define WITH_F16_ELEMENTS
#define WITH_LOOK_UP
VECTOR_TYPES;

INLINE vf v_load(const void *p) { return vld1q_f32(p); }
INLINE void v_store(void *p, vf x) { vst1q_f32(p, x); }
INLINE vf v_splat(float x) { return vdupq_n_f32(x); }
INLINE vf v_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf v_min(vf a, vf b) { return vminq_f32(a, b); }
INLINE vf v_max(vf a, vf b) { return vmaxq_f32(a, b); }
#define v_larger v_max
INLINE vf v_sqrt(vf x) { return vsqrtq_f32(x); }
INLINE vi v_to_int(vf x) { return vcvtnq_s32_f32(x); }

INLINE vf v_load_part(const void *p, int n) {
    const float *in = p;
    return (vf){in[0], n > 1 ? in[1] : 0, n > 2 ? in[2] : 0, 0};
}

INLINE void v_store_part(void *p, vf x, int n) {
    float *out = p;
    out[0] = x[0];
    if (n > 1)
        out[1] = x[1];
    if (n > 2)
        out[2] = x[2];
}

INLINE vi v_widen(const void *p) {
    return (vi)vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_s32(load_i32(p)))));
}

INLINE void v_narrow(void *p, vi x) {
    int32_t bytes = ((vi)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)vdupq_n_u32(0x0c080400)))[0];
    memcpy(p, &bytes, sizeof bytes);
}

INLINE void v_narrow16(void *p, vi x) { vst1_s16(p, vmovn_s32(x)); }

/* The table stays in sixteen registers. Each instruction covers a quarter of it, and passes over
 * the bytes outside that quarter. */
INLINE ptrdiff_t look_up_vectors(uint8_t *out, const uint8_t *in, ptrdiff_t n,
                                 const uint8_t *table) {
    uint8x16x4_t first = vld1q_u8_x4(table), second = vld1q_u8_x4(table + 64);
    uint8x16x4_t third = vld1q_u8_x4(table + 128), fourth = vld1q_u8_x4(table + 192);
    ptrdiff_t done = 0;
    for (; done + 16 <= n; done += 16) {
        uint8x16_t x = vld1q_u8(in + done);
        uint8x16_t lower = vqtbx4q_u8(vqtbl4q_u8(first, x), second, x - 64);
        vst1q_u8(out + done, vqtbx4q_u8(vqtbx4q_u8(lower, third, x - 128), fourth, x - 192));
    }
    return done;
}

INLINE vf v_load_halves(const void *p) { return vcvt_f32_f16(vld1_f16(p)); }
INLINE void v_store_halves(void *p, vf x) { vst1_f16(p, vcvt_f16_f32(x)); }

/* A conversion occupies one vector pipe for two cycles. Adding 1.5 * 2^23 takes one cycle on either
 * pipe, and leaves the rounded number in the low bits of its lane. These versions of bytes.h's
 * functions rely on that. */
#define ROUNDER 12582912.0f

INLINE vf v_round(vf x) { return x + ROUNDER - ROUNDER; } /* callers stay below 2^22 */

INLINE vf v_load_byte_steps(const void *p, int zero) {
    static const uint32x4_t spread = {0xffffff00, 0xffffff01, 0xffffff02, 0xffffff03};
    uint8x16_t bytes = (uint8x16_t)vdupq_n_s32(load_i32(p));
    return (vf)vqtbx1q_u8((uint8x16_t)v_splat(ROUNDER), bytes, (uint8x16_t)spread) -
           (ROUNDER + (float)zero);
}

INLINE void v_load_four_byte_steps(vf *x, const char *p, int zero) {
    uint8x16_t bytes = vld1q_u8((const uint8_t *)p);
    uint16x8_t shorts[] = {vmovl_u8(vget_low_u8(bytes)), vmovl_high_u8(bytes)};
    uint16x8_t top = vdupq_n_u16(0x4b40); /* of ROUNDER */
    EACH(i, 2) {
        x[2 * i] = (vf)vzip1q_u16(shorts[i], top) - (ROUNDER + (float)zero);
        x[2 * i + 1] = (vf)vzip2q_u16(shorts[i], top) - (ROUNDER + (float)zero);
    }
}

INLINE void v_store_short_steps(void *p, vf x) { v_narrow16(p, (vi)(x + ROUNDER)); }

/* The bytes of one to four vectors, side by side. */
INLINE uint32x4_t pack_bytes(const vf *x, int count, int zero) {
    uint16x8_t rounded[4];
    EACH(i, 4)
        rounded[i] = (uint16x8_t)(x[i < count ? i : i % 2 % count] + ROUNDER);
    uint8x16_t bytes = vuzp1q_u8((uint8x16_t)vuzp1q_u16(rounded[0], rounded[1]),
                                 (uint8x16_t)vuzp1q_u16(rounded[2], rounded[3]));
    return (uint32x4_t)(bytes + (uint8_t)zero);
}

INLINE void v_store_byte_column(char *p, ptrdiff_t stride, const vf *x, int count, int zero) {
    EACH(group, (count + 3) / 4) {
        int left = count - 4 * group < 4 ? count - 4 * group : 4;
        uint32x4_t words = pack_bytes(x + 4 * group, left, zero);
        EACH(i, left) {
            memcpy(p, &(uint32_t){words[i]}, 4);
            p += stride;
        }
    }
}

INLINE void v_store_whole_byte_row(char *p, const vf *x, int count, int zero) {
    EACH(group, (count + 3) / 4) {
        int left = count - 4 * group < 4 ? count - 4 * group : 4;
        uint32x4_t words = pack_bytes(x + 4 * group, left, zero);
        if (left == 4)
            v_store(p + 16 * group, (vf)words);
        if (left & 2)
            vst1_u8((uint8_t *)p + 16 * group, vget_low_u8((uint8x16_t)words));
        if (left & 1)
            memcpy(p + 16 * group + 4 * (left - 1), &(uint32_t){words[left - 1]}, 4);
    }
}

#include "neon_tiles.h"

INLINE row_slice slice_load_word(const char *at, ptrdiff_t row) {
    row_slice slice;
    __asm__("ldr %s0, %1" : "=w"(slice) : "m"(*(const int32_t *)(at + row)));
    return slice;
}

#define BY_LANE(i, instruction, kind)                                                              \
    switch (i) {                                                                                   \
        WITH_LANE(0, instruction, kind)                                                            \
        WITH_LANE(1, instruction, kind)                                                            \
        WITH_LANE(2, instruction, kind) WITH_LANE(3, instruction, kind)                            \
    }

INLINE vf v_accumulate(vf sum, vf a, vf b) {
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

INLINE vf v_fma_word(vf sum, vf weights, row_word row, int i) {
    BY_LANE(i, "fmla %0.4s, %1.4s, %2.s[%c3]", "w")
    return sum;
}

/* SMLAL reads its lane from the low sixteen registers only, and the rows fit there. */
INLINE vi v_dot16_word(vi sum, vi weights, row_word row, int i) {
    BY_LANE(i, "smlal %0.4s, %1.4h, %2.h[%c4]", "x")
    BY_LANE(i, "smlal2 %0.4s, %1.8h, %2.h[%c5]", "x")
    return sum;
}

#ifdef __ARM_FEATURE_DOTPROD
#ifdef __ARM_FEATURE_MATMUL_INT8
#define I8_DEPTH_UNIT 8
#define I8_WORDS_PER_CYCLE 4
#else
#define I8_DEPTH_UNIT 4
#define I8_WORDS_PER_CYCLE 2
#endif
#define I16_WORDS_PER_CYCLE 0.5f /* two instructions, on one pipe where floats have two */

INLINE vi v_dot8_word(vi sum, vi weights, row_word row, int i) {
    BY_LANE(i, "sdot %0.4s, %1.16b, %2.4b[%c3]", "w")
    return sum;
}

INLINE vi add_bytes(vi sum, int8x16_t x) { return vdotq_s32(sum, x, vdupq_n_s8(1)); }
#else
#define I8_IN_PAIRS
#define I8_DEPTH_UNIT 4
#define I8_WORDS_PER_CYCLE 0.5f
#define I16_WORDS_PER_CYCLE 0.5f

INLINE vi add_bytes(vi sum, int8x16_t x) { return vpadalq_s16(sum, vpaddlq_s8(x)); }
#endif

/* `n` is a multiple of four. */
INLINE int32_t sum_bytes(const char *p, int n) {
    int32x4_t sum = vdupq_n_s32(0);
    for (; n >= 16; n -= 16, p += 16)
        sum = add_bytes(sum, (int8x16_t)slice_load(p, 0));
    for (; n > 0; n -= 4, p += 4)
        sum = add_bytes(sum, (int8x16_t)(int32x4_t){load_i32(p)});
    return vaddvq_s32(sum);
}
