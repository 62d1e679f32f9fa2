/* What the GEMM's tiles need of NEON, whatever the lanes hold. */
#define LANE_MULTIPLY

/* A slice takes about forty cycles, in which a board's memory delivers only one cache line. */
#define MOST_PREFETCHES 1

typedef int32x4_t row_slice, row_word;
INLINE row_slice slice_load(const char *at, ptrdiff_t row) {
    return (row_slice)vld1q_s8((const int8_t *)at + row);
}

/* Returns the whole slice, since the multiply instruction selects the word's lane. */
INLINE row_word slice_word(row_slice slice, int i) { return (void)i, slice; }

/* Loads `count` vectors and steps past them, in one instruction where there is one. */
#define v_load_next v_load_next
INLINE void v_load_next(vf *vectors, int count, const char **p) {
    if (count == 3) {
        int8x16x3_t three = vld1q_s8_x3((const int8_t *)*p);
        EACH(i, 3)
            vectors[i] = (vf)three.val[i];
    } else if (count == 4) {
        int8x16x4_t four = vld1q_s8_x4((const int8_t *)*p);
        EACH(i, 4)
            vectors[i] = (vf)four.val[i];
    } else {
        EACH(i, count)
            vectors[i] = v_load(*p + 16 * i);
    }
    *p += 16 * count;
    if (count == 3 || count == 4)
        OPAQUE(*p);
}

/* The multiply-adds of the hot loops are assembly. Given intrinsics, GCC splits a row's vector
 * into scalars and shuffles sums between registers. `kind` is the row's register class. */
#define WITH_LANE(lane, instruction, kind)                                                         \
    case lane:                                                                                     \
        __asm__(instruction                                                                        \
                : "+w"(sum)                                                                        \
                : "w"(weights), kind(row), "i"(lane), "i"(2 * lane), "i"(2 * lane + 1));           \
        break;
