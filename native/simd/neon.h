/* ARMv8.0, and optionally the dot product and i8mm extensions: 32 registers of four floats. */
#include <arm_neon.h>

#define LANES 4
#define TILE_ROWS(vectors) ((vectors) <= 2 ? 8 : (vectors) == 3 ? 6 : (vectors) == 4 ? 4 : 1)
#define I16_PLANAR 1
#define I8_SIGNED 1
#define LANE_MULTIPLY
VECTOR_TYPES;

INLINE vf v_load(const void *p) { return vld1q_f32(p); }
INLINE void v_store(void *p, vf x) { vst1q_f32(p, x); }
INLINE vf v_splat(float x) { return vdupq_n_f32(x); }
INLINE vf v_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf v_min(vf a, vf b) { return vminq_f32(a, b); }
INLINE vf v_max(vf a, vf b) { return vmaxq_f32(a, b); }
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

typedef int32x4_t quad;
INLINE quad quad_load(const char *p) { return (quad)vld1q_s8((const int8_t *)p); }
INLINE quad quad_load_first(const char *p) { return vdupq_n_s32(load_i32(p)); }

/* A lane must be a literal, even where the compiler knows `i`. */
#define BY_LANE(i, form) ((i) == 0 ? form(0) : (i) == 1 ? form(1) : (i) == 2 ? form(2) : form(3))

INLINE vf v_fma_word(vf sum, vf weights, quad row, int i) {
#define FMA(lane) vfmaq_laneq_f32(sum, weights, (float32x4_t)row, lane)
    return BY_LANE(i, FMA);
}

/* By-element SMLAL reads its lane from the low sixteen registers only, and the rows fit there. */
INLINE vi v_dot16_word(vi sum, vi weights, quad row, int i) {
    int16x8_t w = (int16x8_t)weights, x = (int16x8_t)row;
#define LOW(lane) vmlal_laneq_s16(sum, vget_low_s16(w), x, 2 * lane)
#define HIGH(lane) vmlal_high_laneq_s16(sum, w, x, 2 * lane + 1)
    sum = BY_LANE(i, LOW);
    return BY_LANE(i, HIGH);
}

#if defined(__ARM_FEATURE_MATMUL_INT8)
#define I8_GROUP 8
#elif defined(__ARM_FEATURE_DOTPROD)
#define I8_GROUP 4
#else
#define I8_GROUP 0
#endif

#if I8_GROUP
INLINE vi v_dot8_word(vi sum, vi weights, quad row, int i) {
#define DOT(lane) vdotq_laneq_s32(sum, (int8x16_t)weights, (int8x16_t)row, lane)
    return BY_LANE(i, DOT);
}

/* `n` is a multiple of four. */
INLINE int32_t sum_bytes(const char *p, int n) {
    int32x4_t sum = vdupq_n_s32(0);
    for (; n >= 16; n -= 16, p += 16)
        sum = vdotq_s32(sum, (int8x16_t)quad_load(p), vdupq_n_s8(1));
    for (; n > 0; n -= 4, p += 4)
        sum = vdotq_s32(sum, (int8x16_t)(int32x4_t){load_i32(p)}, vdupq_n_s8(1));
    return vaddvq_s32(sum);
}
#endif
