/* Lets the AVX-512 kernels be tested on a CPU without it. SIMDe has the arithmetic; the moves and
 * conversions that Debian's SIMDe lacks are written out here, lane by lane. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

typedef uint16_t __mmask16;

#define LANE_BY_LANE(name, result, lane_type, count, parameters, value)                            \
    static inline result emulated_##name parameters {                                              \
        lane_type lanes[count];                                                                    \
        for (int i = 0; i < count; i++)                                                            \
            lanes[i] = (lane_type)(value);                                                         \
        result vector;                                                                             \
        memcpy(&vector, lanes, sizeof vector);                                                     \
        return vector;                                                                             \
    }
#define LANE(type, address) ((const type *)(address))[i]

LANE_BY_LANE(to_int, __m512i, int32_t, 16, (__m512 x), lrintf(LANE(float, &x)))
LANE_BY_LANE(widen, __m512i, int32_t, 16, (__m128i x), LANE(uint8_t, &x))
LANE_BY_LANE(to_bytes, __m128i, uint8_t, 16, (__m512i x), LANE(int32_t, &x))
LANE_BY_LANE(to_shorts, __m256i, int16_t, 16, (__m512i x), LANE(int32_t, &x))
LANE_BY_LANE(load_floats, __m512, float, 16, (uint64_t mask, const void *p),
             mask >> i & 1 ? LANE(float, p) : 0)
LANE_BY_LANE(load_16_bytes, __m128i, uint8_t, 16, (uint64_t mask, const void *p),
             mask >> i & 1 ? LANE(uint8_t, p) : 0)
LANE_BY_LANE(load_64_bytes, __m512i, uint8_t, 64, (uint64_t mask, const void *p),
             mask >> i & 1 ? LANE(uint8_t, p) : 0)

static inline void emulated_store(void *p, uint64_t mask, const void *vector, size_t size) {
    for (size_t i = 0; i < 16; i++)
        if (mask >> i & 1)
            memcpy((char *)p + i * size, (const char *)vector + i * size, size);
}

static inline int32_t emulated_sum(__m512i x) {
    int32_t sum = 0;
    for (int i = 0; i < 16; i++)
        sum += LANE(int32_t, &x);
    return sum;
}

#define _mm512_cvtps_epi32 emulated_to_int
#define _mm512_cvtepu8_epi32 emulated_widen
#define _mm512_cvtepi32_epi8 emulated_to_bytes
#define _mm512_cvtepi32_epi16 emulated_to_shorts
#define _mm512_maskz_loadu_ps emulated_load_floats
#define _mm_maskz_loadu_epi8 emulated_load_16_bytes
#define _mm512_maskz_loadu_epi8 emulated_load_64_bytes
#define _mm512_mask_storeu_ps(p, mask, x) emulated_store(p, mask, (__m512[]){x}, 4)
#define _mm_mask_storeu_epi8(p, mask, x) emulated_store(p, mask, (__m128i[]){x}, 1)
#define _mm512_reduce_add_epi32 emulated_sum

/* Stands in for x86.h. */
#define EMULATED_MULTIPLY_ADDS                                                                     \
    INLINE vf v_accumulate(vf sum, vf a, vf b) { return v_fma(a, b, sum); }                        \
    INLINE vi v_dot16(vi sum, vi weights, vi word) {                                               \
        return (vi)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)word, (__m512i)weights);             \
    }                                                                                              \
    INLINE vi v_dot8(vi sum, vi weights, vi word) {                                                \
        return (vi)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)word, (__m512i)weights);             \
    }
