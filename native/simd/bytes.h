/* Loads and stores that convert between bytes in memory and lanes of 32 bits. */
INLINE vi v_load_int(const void *p) { return (vi)v_load(p); }
INLINE vf v_to_float(vi x) { return __builtin_convertvector(x, vf); }

#ifndef MASKED_BYTES
INLINE vi v_widen_part(const void *p, int n) {
    uint8_t bytes[LANES] = {0};
    for (int i = 0; i < n && i < LANES; i++)
        bytes[i] = ((const uint8_t *)p)[i];
    return v_widen(bytes);
}

INLINE void v_narrow_part(void *p, vi x, int n) {
    uint8_t bytes[LANES];
    v_narrow(bytes, x);
    for (int i = 0; i < n && i < LANES; i++)
        ((volatile uint8_t *)p)[i] = bytes[i]; /* not a call to memcpy, which would spill a tile */
}
#endif

/* Stores lanes that are already within 0 to 255 as bytes. With I8_INPUT_OFFSET, -128 to 127 will
 * do. */
INLINE void v_narrow_n(void *p, vi x, int n) {
    if (n == LANES)
        v_narrow(p, x);
    else
        v_narrow_part(p, x, n);
}

INLINE vf v_load_u8_n(const void *p, int n) {
    return v_to_float(n == LANES ? v_widen(p) : v_widen_part(p, n));
}

/* Rounds half to even and saturates. */
INLINE void v_store_u8_n(void *p, vf x, int n) {
    v_narrow_n(p, v_to_int(v_clamp(x, v_splat(0), v_splat(255))), n);
}

INLINE vf v_load_u8(const void *p) { return v_load_u8_n(p, LANES); }
INLINE void v_store_u8(void *p, vf x) { v_store_u8_n(p, x, LANES); }

/* Looks up as many of `n` bytes as fill whole vectors in a table of 256, and returns how many.
 * A set's `v_look_up_in_row` does so for a row of sixteen, and gives 0 for any larger byte:
 * adding 0x70 with saturation sets the top bit of just those, and the shuffle clears them. */
#ifdef WITH_ROW_LOOK_UP
#define WITH_LOOK_UP
INLINE ptrdiff_t look_up_vectors(uint8_t *out, const uint8_t *in, ptrdiff_t n,
                                 const uint8_t *restrict table) {
    ptrdiff_t done = 0;
    for (; done + VECTOR_BYTES <= n; done += VECTOR_BYTES) {
        vu x = (vu)v_load_int(in + done);
        vi found = {0};
        EACH(row, 16)
            found |= v_look_up_in_row(table + 16 * row, (vi)(x ^ 0x10101010u * (uint32_t)row));
        v_store(out + done, (vf)found);
    }
    return done;
}
#endif

/* A set with short vectors has quicker forms of these, which handle bytes as steps from
 * `zero`. What they store is within range already, and is rounded half to even. */
#ifndef WITH_BYTE_STEPS
INLINE vf v_load_byte_steps(const void *p, int zero) { return v_load_u8(p) - (float)zero; }
INLINE void v_store_short_steps(void *p, vf x) { v_narrow16(p, v_to_int(x)); }

INLINE void v_load_four_byte_steps(vf *x, const char *p, int zero) {
    EACH(i, 4)
        x[i] = v_load_byte_steps(p + i * LANES, zero);
}

INLINE void v_store_byte_column(char *p, ptrdiff_t stride, const vf *x, int count, int zero) {
    EACH(i, count)
        v_narrow(p + i * stride, (vi)((vu)v_to_int(x[i]) + (uint32_t)zero));
}

INLINE void v_store_whole_byte_row(char *p, const vf *x, int count, int zero) {
    v_store_byte_column(p, LANES, x, count, zero);
}
#endif

/* Stores `count` vectors, but only `last_lanes` lanes of the last. */
INLINE void v_store_byte_row(char *p, const vf *x, int count, int last_lanes, int zero) {
    if (last_lanes == LANES) {
        v_store_whole_byte_row(p, x, count, zero);
        return;
    }
    v_store_whole_byte_row(p, x, count - 1, zero);
    v_narrow_part(p + (count - 1) * LANES, (vi)((vu)v_to_int(x[count - 1]) + (uint32_t)zero),
                  last_lanes);
}
