/* Bytes on ARMv8.0, which has no dot product. SMULL and SMLAL make eight sums of two products
 * each, and SADALP adds those up on the other pipe. Two products fit sixteen bits as long as no
 * weight is -128.
 *
 * A vector of weights holds a word's first two bytes for each of four columns, then its last two.
 */
#undef TILE_ROWS
#define TILE_ROWS(vectors) ((vectors) <= 2 ? 8 : (vectors) == 3 ? 5 : (vectors) == 4 ? 4 : 1)

#define multiply_row multiply_pairs
INLINE void multiply_pairs(vi *sums, int slot, const vf *columns, int vectors, row_slice slice,
                           int word) {
    (void)slot;
    int16x8_t first, second, products[MAX_VECTORS];
#define SPREAD(word)                                                                               \
    case word:                                                                                     \
        __asm__ volatile("dup %0.8h, %2.h[%c3]; dup %1.8h, %2.h[%c4]"                              \
                         : "=&w"(first), "=w"(second)                                              \
                         : "w"(slice), "i"(2 * word), "i"(2 * word + 1));                          \
        break;
    switch (word & 3) { SPREAD(0) SPREAD(1) SPREAD(2) SPREAD(3) }
    /* Stage by stage and in this order, so that an in-order core never waits for a result. */
    EACH(v, vectors)
        __asm__ volatile("smull %0.8h, %1.8b, %2.8b"
                         : "=w"(products[v])
                         : "w"(columns[v]), "w"(first));
    EACH(v, vectors)
        __asm__ volatile("smlal2 %0.8h, %1.16b, %2.16b"
                         : "+w"(products[v])
                         : "w"(columns[v]), "w"(second));
    EACH(v, vectors)
        __asm__ volatile("sadalp %0.4s, %1.8h" : "+w"(sums[v]) : "w"(products[v]));
}

INLINE vi multiply_add(vi sum, vi weights, row_slice slice, int word) {
    multiply_pairs(&sum, 0, (vf[]){(vf)weights}, 1, slice, word);
    return sum;
}
