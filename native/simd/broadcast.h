/* How a GEMM's tile reads its rows where a multiply cannot pick a lane: each word goes from memory
 * to every lane of a vector. neon_tiles.h has the other way. */
typedef struct {
    const char *at;
    ptrdiff_t row;
} row_slice;
typedef vi row_word;

INLINE row_slice slice_load(const char *at, ptrdiff_t row) { return (row_slice){at, row}; }
INLINE row_slice slice_load_word(const char *at, ptrdiff_t row) { return slice_load(at, row); }

#ifndef SPLAT_WORD
#define SPLAT_WORD(word, at, row, offset) word = (vi){0} + load_i32(at + row + offset)
#endif

INLINE row_word slice_word(row_slice slice, int i) {
    row_word word;
    switch (i) {
    case 0: SPLAT_WORD(word, slice.at, slice.row, 0); break;
    case 1: SPLAT_WORD(word, slice.at, slice.row, 4); break;
    case 2: SPLAT_WORD(word, slice.at, slice.row, 8); break;
    default: SPLAT_WORD(word, slice.at, slice.row, 12); break;
    }
    PIN(word, REGISTERS - 1);
    return word;
}

/* These take the word's number only because NEON's do. */
#define v_fma_word(sum, weights, word, i) v_accumulate(sum, (vf)(word), weights)
#define v_dot16_word(sum, weights, word, i) v_dot16(sum, weights, word)
#define v_dot8_word(sum, weights, word, i) v_dot8(sum, weights, word)
