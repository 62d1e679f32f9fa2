/* x86-64 with AVX-512 F, BW, DQ and VL, and optionally VNNI: 32 registers of sixteen floats. */
#ifdef EMULATE_AVX512
#include "avx512_emulation.h"
#else
#include <immintrin.h>
#endif

#define LANES 16
#define REGISTERS 32
#define TILE_ROWS(vectors) ((vectors) <= 3 ? 8 : (vectors) == 4 ? 6 : 1)
#define I16_LANE_RUN 2
#define I8_INPUT_OFFSET 0
#define MASKED_BYTES
#define WITH_SCALED_I16
#define WITH_ROW_LOOK_UP
VECTOR_TYPES;

INLINE vf v_load(const void *p) { return _mm512_loadu_ps(p); }
INLINE void v_store(void *p, vf x) { _mm512_storeu_ps(p, x); }
INLINE vf v_splat(float x) { return _mm512_set1_ps(x); }
INLINE vf v_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf v_min(vf a, vf b) { return _mm512_min_ps(a, b); }
INLINE vf v_max(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE vf v_sqrt(vf x) { return _mm512_sqrt_ps(x); }
INLINE vf v_round(vf x) { return _mm512_roundscale_ps(x, _MM_FROUND_NO_EXC); }
INLINE vi v_to_int(vf x) { return (vi)_mm512_cvtps_epi32(x); }

#ifndef EMULATE_AVX512
#define v_larger(a, b) ((vf)_mm512_mask_max_ps(a, _mm512_cmpord_ps_mask(a, a), a, b))
#define v_rough_quotient(a, b) ((a) * (vf)_mm512_rcp14_ps(b))

#define WITH_SCALEF
INLINE vf v_fraction(vf x) { return _mm512_reduce_ps(x, _MM_FROUND_NO_EXC); } /* x - round(x) */
INLINE vf v_times_exp2(vf x, vf n) { return _mm512_scalef_ps(x, n); }
#endif

INLINE __mmask16 first_lanes(int n) { return (__mmask16)((1u << n) - 1); }
INLINE vf v_load_part(const void *p, int n) { return _mm512_maskz_loadu_ps(first_lanes(n), p); }
INLINE void v_store_part(void *p, vf x, int n) { _mm512_mask_storeu_ps(p, first_lanes(n), x); }

INLINE vi v_widen(const void *p) { return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128(p)); }
INLINE void v_narrow(void *p, vi x) { _mm_storeu_si128(p, _mm512_cvtepi32_epi8((__m512i)x)); }
INLINE void v_narrow16(void *p, vi x) { _mm256_storeu_si256(p, _mm512_cvtepi32_epi16((__m512i)x)); }

INLINE vi v_widen_part(const void *p, int n) {
    return (vi)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(n), p));
}

INLINE void v_narrow_part(void *p, vi x, int n) {
    _mm_mask_storeu_epi8(p, first_lanes(n), _mm512_cvtepi32_epi8((__m512i)x));
}

INLINE vi v_look_up_in_row(const void *row, vi x) {
    __m512i indices = _mm512_adds_epu8((__m512i)x, _mm512_set1_epi8(0x70));
    return (vi)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(row)), indices);
}

INLINE vu v_max_unsigned(vu a, vu b) { return (vu)_mm512_max_epu32((__m512i)a, (__m512i)b); }

/* Stores two vectors, times `factor`, as 16-bit integers. Adding 1.5 * 2^23 leaves each rounded in
 * the low half of its lane. */
INLINE void v_scale_two(void *p, vf a, vf b, vf factor) {
    vu even_halves = (vu){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x40004 + 0x20000;
    __m512i first = (__m512i)v_fma(a, factor, v_splat(12582912.0f));
    __m512i second = (__m512i)v_fma(b, factor, v_splat(12582912.0f));
    _mm512_storeu_si512(p, _mm512_permutex2var_epi16(first, (__m512i)even_halves, second));
}

#ifdef WITH_VNNI
#define I16_WORDS_PER_CYCLE 2
#define I8_WORDS_PER_CYCLE 2
#define I8_DEPTH_UNIT 4

INLINE int32_t sum_bytes(const char *p, int n) {
    __m512i sum = _mm512_setzero_si512(), ones = _mm512_set1_epi8(1);
    for (; n >= 64; n -= 64, p += 64)
        sum = _mm512_dpbusd_epi32(sum, _mm512_loadu_si512(p), ones);
    sum = _mm512_dpbusd_epi32(sum, _mm512_maskz_loadu_epi8((1ull << n) - 1, p), ones);
    return _mm512_reduce_add_epi32(sum);
}
#else
#define I16_WORDS_PER_CYCLE 1
#define I8_DEPTH_UNIT 0
#endif

#ifdef EMULATE_AVX512
EMULATED_MULTIPLY_ADDS
#else
#include "x86.h"
#endif
