/* Operations across the lanes of a vector of floats. The compiler finds their shuffles. */
typedef float four __attribute__((vector_size(16)));

typedef union {
    vf whole;
    four parts[LANES / 4];
} quarters;

INLINE vi v_lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vi)v_load(numbers);
}

/* Lane i of the result is lane `indices[i]` of a and b, laid end to end. */
INLINE vf v_pick(vf a, vf b, vi indices) {
#ifdef __clang__
    vf picked;
    EACH(i, LANES)
        picked[i] = indices[i] < LANES ? a[indices[i]] : b[indices[i] - LANES];
    return picked;
#else
    return __builtin_shuffle(a, b, indices);
#endif
}

/* Each lane's partner, `distance` lanes away. */
INLINE vf v_partners(vf x, int distance) { return v_pick(x, x, v_lane_numbers() ^ distance); }

INLINE float v_total(vf x) {
    EACH(round, __builtin_ctz(LANES))
        x += v_partners(x, LANES / 2 >> round);
    return x[0];
}

INLINE float v_largest(vf x) {
    EACH(round, __builtin_ctz(LANES))
        x = v_larger(x, v_partners(x, LANES / 2 >> round));
    return x[0];
}

/* The total of each of four vectors. */
INLINE four v_four_totals(const vf *x) {
    vi lane = v_lane_numbers(), quarter = lane & ~3;
    vi zip = quarter + (lane >> 1 & 1) + (lane & 1) * LANES;
    vi join = quarter + (lane & 1) + (lane >> 1 & 1) * LANES;
    vf low = v_pick(x[0], x[1], zip) + v_pick(x[0], x[1], zip + 2);
    vf high = v_pick(x[2], x[3], zip) + v_pick(x[2], x[3], zip + 2);
    vf all = v_pick(low, high, join) + v_pick(low, high, join + 2);
    EACH(round, __builtin_ctz(LANES / 4))
        all += v_partners(all, LANES / 2 >> round);
    return (quarters){.whole = all}.parts[0];
}

/* Transposes a square of LANES vectors, by interleaving its halves log2(LANES) times. */
INLINE void v_transpose(vf *square) {
    vi lane = v_lane_numbers(), zip = (lane >> 1) + (lane & 1) * LANES;
    EACH(round, __builtin_ctz(LANES)) {
        vf before[LANES];
        EACH(i, LANES)
            before[i] = square[i];
        EACH(i, LANES)
            square[i] = v_pick(before[i / 2], before[i / 2 + LANES / 2], zip + i % 2 * LANES / 2);
    }
}
