/* x86-64 with AVX2 and FMA, and optionally AVX-VNNI: sixteen registers of eight floats. */
#include <immintrin.h>

#define LANES 8
#define REGISTERS 16
#define TILE_ROWS(vectors) ((vectors) == 1 ? 8 : (vectors) == 2 ? 6 : (vectors) == 3 ? 4 : 1)
#ifdef WITH_VNNI
#define I16_WORDS_PER_CYCLE 2
#else /* vpmaddwd's products need a register, and an addition that competes for the ports */
#define I16_TILE_ROWS(vectors) ((vectors) == 1 ? 8 : (vectors) == 2 ? 6 : (vectors) == 3 ? 3 : 1)
#define I16_WORDS_PER_CYCLE 1.5f
#endif
#define I16_LANE_RUN 2
#define WITH_SCALED_I16
#define WITH_ROW_LOOK_UP
#define I8_INPUT_OFFSET 0
VECTOR_TYPES;

INLINE vf v_load(const void *p) { return _mm256_loadu_ps(p); }
INLINE void v_store(void *p, vf x) { _mm256_storeu_ps(p, x); }
INLINE vf v_splat(float x) { return _mm256_set1_ps(x); }
INLINE vf v_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf v_min(vf a, vf b) { return _mm256_min_ps(a, b); }
INLINE vf v_max(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vf v_sqrt(vf x) { return _mm256_sqrt_ps(x); }
INLINE vf v_round(vf x) { return _mm256_round_ps(x, _MM_FROUND_NO_EXC); }
INLINE vi v_to_int(vf x) { return (vi)_mm256_cvtps_epi32(x); }

INLINE __m256i first_lanes(int n) { return (__m256i)((vi){0, 1, 2, 3, 4, 5, 6, 7} < n); }
INLINE vf v_load_part(const void *p, int n) { return _mm256_maskload_ps(p, first_lanes(n)); }

/* Stores in pieces, because a masked store takes dozens of cycles on AMD cores. */
INLINE void v_store_part(void *p, vf x, int n) {
    char *out = p;
    __m128 rest = _mm256_castps256_ps128(x);
    if (n & 4) {
        _mm_storeu_ps((float *)out, rest);
        rest = _mm256_extractf128_ps(x, 1), out += 16;
    }
    if (n & 2) {
        _mm_storeu_si64(out, _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest), out += 8;
    }
    if (n & 1)
        _mm_store_ss((float *)out, rest);
}

INLINE __m128i to_shorts(vi x) {
    __m256i ints = (__m256i)x;
    return _mm_packs_epi32(_mm256_castsi256_si128(ints), _mm256_extracti128_si256(ints, 1));
}

INLINE vi v_widen(const void *p) { return (vi)_mm256_cvtepu8_epi32(_mm_loadl_epi64(p)); }
INLINE void v_narrow16(void *p, vi x) { _mm_storeu_si128(p, to_shorts(x)); }

INLINE void v_narrow(void *p, vi x) {
    _mm_storeu_si64(p, _mm_packus_epi16(to_shorts(x), to_shorts(x)));
}

INLINE vi v_look_up_in_row(const void *row, vi x) {
    __m256i indices = _mm256_adds_epu8((__m256i)x, _mm256_set1_epi8(0x70));
    return (vi)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(row)), indices);
}

INLINE vu v_max_unsigned(vu a, vu b) { return (vu)_mm256_max_epu32((__m256i)a, (__m256i)b); }

/* Stores two vectors, times `factor`, as 16-bit integers. */
INLINE void v_scale_two(void *p, vf a, vf b, vf factor) {
    __m256i mixed =
        _mm256_packs_epi32((__m256i)v_to_int(a * factor), (__m256i)v_to_int(b * factor));
    _mm256_storeu_si256(p, _mm256_permute4x64_epi64(mixed, 0xd8));
}

#ifdef WITH_VNNI
#define I8_DEPTH_UNIT 4
#define I8_WORDS_PER_CYCLE 2

/* `n` is a multiple of four. */
INLINE int32_t sum_bytes(const char *p, int n) {
    __m256i sum = _mm256_setzero_si256(), zero = sum;
    for (; n >= 32; n -= 32, p += 32)
        sum = _mm256_add_epi64(sum, _mm256_sad_epu8(_mm256_loadu_si256((const void *)p), zero));
    sum = _mm256_add_epi64(sum, _mm256_sad_epu8((__m256i)v_load_part(p, n / 4), zero));
    return (int32_t)(sum[0] + sum[1] + sum[2] + sum[3]);
}
#else
#define I8_DEPTH_UNIT 0 /* vpmaddubsw saturates at 2 * 255 * 127, so 8-bit layers widen to I16 */
#endif

#include "x86.h"
