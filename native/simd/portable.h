/* Any CPU: four lanes, lowered by the compiler to whatever the baseline has. */
#define LANES 4
#define REGISTERS 16
#define TILE_ROWS(vectors) ((vectors) <= 2 ? 4 : 1)
#define I16_LANE_RUN 1
#define I16_WORDS_PER_CYCLE 1
#define I8_DEPTH_UNIT 0
#define I8_INPUT_OFFSET 0
VECTOR_TYPES;

typedef uint8_t four_bytes __attribute__((vector_size(4)));
typedef int16_t four_shorts __attribute__((vector_size(8)));
typedef int16_t eight_shorts __attribute__((vector_size(16)));

INLINE vf v_splat(float x) { return (vf){x, x, x, x}; }
INLINE vf v_fma(vf a, vf b, vf c) { return a * b + c; }
INLINE vf v_accumulate(vf sum, vf a, vf b) { return a * b + sum; }
INLINE vf v_min(vf a, vf b) { return (vf)(((a < b) & (vi)a) | (~(a < b) & (vi)b)); }
INLINE vf v_max(vf a, vf b) { return (vf)(((a > b) & (vi)a) | (~(a > b) & (vi)b)); }
INLINE vf v_sqrt(vf x) { return (vf){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }

/* Adding 1.5 * 2^23 leaves no bits for a fraction. Callers stay below 2^22. */
INLINE vf v_round(vf x) { return x + 12582912.0f - 12582912.0f; }
INLINE vi v_to_int(vf x) { return (vi)((vu)(x + 12582912.0f) - 0x4b400000u); }

INLINE vf v_load_part(const void *p, int n) {
    vf x = {0};
    memcpy(&x, p, 4 * (size_t)(n & 7));
    return x;
}

INLINE void v_store_part(void *p, vf x, int n) { memcpy(p, &x, 4 * (size_t)(n & 7)); }
INLINE vf v_load(const void *p) { return v_load_part(p, LANES); }
INLINE void v_store(void *p, vf x) { v_store_part(p, x, LANES); }

INLINE vi v_widen(const void *p) {
    const uint8_t *bytes = p;
    return (vi){bytes[0], bytes[1], bytes[2], bytes[3]};
}

INLINE void v_narrow(void *p, vi x) {
    four_bytes bytes = __builtin_convertvector(x, four_bytes);
    memcpy(p, &bytes, sizeof bytes);
}

INLINE void v_narrow16(void *p, vi x) {
    four_shorts shorts = __builtin_convertvector(x, four_shorts);
    memcpy(p, &shorts, sizeof shorts);
}

INLINE vi v_dot16(vi sum, vi weights, vi word) {
    eight_shorts w = (eight_shorts)weights;
    vi first = {w[0], w[1], w[2], w[3]}, second = {w[4], w[5], w[6], w[7]};
    return (vi)((vu)sum + (vu)(first * (int16_t)word[0]) + (vu)(second * (word[0] >> 16)));
}
