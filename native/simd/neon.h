/* ARMv8.0, and optionally the dot product and i8mm extensions: 32 registers of four floats. */
#include <arm_neon.h>

#define LANES 4
#define REGISTERS 32
#define TILE_ROWS(vectors) ((vectors) <= 2 ? 8 : (vectors) == 3 ? 6 : (vectors) == 4 ? 4 : 1)
#define I16_LANE_RUN 1
#define I16_WORDS_PER_CYCLE 1
#define I8_INPUT_OFFSET 128 /* its byte multiplies are signed */
#define LANE_MULTIPLY
VECTOR_TYPES;

INLINE vf v_load(const void *p) { return vld1q_f32(p); }
INLINE void v_store(void *p, vf x) { vst1q_f32(p, x); }
INLINE vf v_splat(float x) { return vdupq_n_f32(x); }
INLINE vf v_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf v_min(vf a, vf b) { return vminq_f32(a, b); }
INLINE vf v_max(vf a, vf b) { return vmaxq_f32(a, b); }
#define v_larger v_max
INLINE vf v_sqrt(vf x) { return vsqrtq_f32(x); }
INLINE vf v_round(vf x) { return vrndnq_f32(x); }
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

typedef int32x4_t row_slice;
INLINE row_slice slice_load(const char *p) { return (row_slice)vld1q_s8((const int8_t *)p); }
INLINE row_slice slice_load_word(const char *p) { return vdupq_n_s32(load_i32(p)); }

/* The multiply-adds of the hot loops are assembly. Given intrinsics, GCC splits a row's vector
 * into scalars and shuffles sums between registers. `kind` is the row's register class. */
#define WITH_LANE(lane, instruction, kind)                                                         \
    case lane:                                                                                     \
        __asm__(instruction                                                                        \
                : "+w"(sum)                                                                        \
                : "w"(weights), kind(row), "i"(lane), "i"(2 * lane), "i"(2 * lane + 1));           \
        break;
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

INLINE vf v_fma_word(vf sum, vf weights, row_slice row, int i) {
    BY_LANE(i, "fmla %0.4s, %1.4s, %2.s[%c3]", "w")
    return sum;
}

/* SMLAL reads its lane from the low sixteen registers only, and the rows fit there. */
INLINE vi v_dot16_word(vi sum, vi weights, row_slice row, int i) {
    BY_LANE(i, "smlal %0.4s, %1.4h, %2.h[%c4]", "x")
    BY_LANE(i, "smlal2 %0.4s, %1.8h, %2.h[%c5]", "x")
    return sum;
}

#if defined(__ARM_FEATURE_MATMUL_INT8)
#define I8_DEPTH_UNIT 8
#define I8_WORDS_PER_CYCLE 4
#elif defined(__ARM_FEATURE_DOTPROD)
#define I8_DEPTH_UNIT 4
#define I8_WORDS_PER_CYCLE 2
#else
#define I8_DEPTH_UNIT 0
#endif

#if I8_DEPTH_UNIT
INLINE vi v_dot8_word(vi sum, vi weights, row_slice row, int i) {
    BY_LANE(i, "sdot %0.4s, %1.16b, %2.4b[%c3]", "w")
    return sum;
}

/* `n` is a multiple of four. */
INLINE int32_t sum_bytes(const char *p, int n) {
    int32x4_t sum = vdupq_n_s32(0);
    for (; n >= 16; n -= 16, p += 16)
        sum = vdotq_s32(sum, (int8x16_t)slice_load(p), vdupq_n_s8(1));
    for (; n > 0; n -= 4, p += 4)
        sum = vdotq_s32(sum, (int8x16_t)(int32x4_t){load_i32(p)}, vdupq_n_s8(1));
    return vaddvq_s32(sum);
}
#endif
