/* The multiply-adds of the hot loops, for AVX2 and AVX-512. They are assembly, because given
 * intrinsics GCC moves sums between registers until a full tile spills. */
#if REGISTERS == 32
#define VECTOR(value) "v"(value)
#else
#define VECTOR(value) "x"(value)
#endif

#define IN_THIS_ORDER(x) __asm__ volatile("" : "+" VECTOR(x))
#define KEEP_IN_REGISTER(x) __asm__("" : "+" VECTOR(x))

/* Names the register that a value lives in, where `slot` is a constant. */
#define SLOT(sum, n)                                                                               \
    case n: {                                                                                      \
        register __typeof__(sum) held __asm__("xmm" #n) = sum;                                     \
        __asm__ volatile("" : "+" VECTOR(held));                                                   \
        sum = held;                                                                                \
        break;                                                                                     \
    }
#define FOUR_SLOTS(sum, a, b, c, d) SLOT(sum, a) SLOT(sum, b) SLOT(sum, c) SLOT(sum, d)
#define LOW_SLOTS(sum)                                                                             \
    FOUR_SLOTS(sum, 0, 1, 2, 3)                                                                    \
    FOUR_SLOTS(sum, 4, 5, 6, 7) FOUR_SLOTS(sum, 8, 9, 10, 11) FOUR_SLOTS(sum, 12, 13, 14, 15)
#if REGISTERS == 32
#define HIGH_SLOTS(sum)                                                                            \
    FOUR_SLOTS(sum, 16, 17, 18, 19)                                                                \
    FOUR_SLOTS(sum, 20, 21, 22, 23) FOUR_SLOTS(sum, 24, 25, 26, 27) FOUR_SLOTS(sum, 28, 29, 30, 31)
#else
#define HIGH_SLOTS(sum)
#endif
#ifdef __clang__ /* which takes no register name for these types */
#define PIN(sum, slot) (void)(slot)
#else
#define PIN(sum, slot)                                                                             \
    switch (slot) { LOW_SLOTS(sum) HIGH_SLOTS(sum) }
#endif

/* Left to itself, the compiler keeps a pointer for each row beside its offset, and spills them. A
 * sanitiser cannot see into assembly, and gets the plain form. */
#ifndef __SANITIZE_ADDRESS__
#define SPLAT_WORD(word, at, row, offset)                                                          \
    __asm__ volatile("vbroadcastss " #offset "(%1,%2), %0" : "=" VECTOR(word) : "r"(at), "r"(row))
#endif

#define ACCUMULATE(instruction, sum, a, b)                                                         \
    __asm__ volatile(instruction " %2, %1, %0" : "+" VECTOR(sum) : VECTOR(a), VECTOR(b))

INLINE vf v_accumulate(vf sum, vf a, vf b) {
    ACCUMULATE("vfmadd231ps", sum, a, b);
    return sum;
}

#ifdef VEX_VNNI
#define VNNI "%{vex%} "
#else
#define VNNI ""
#endif

#ifdef WITH_VNNI
INLINE vi v_dot16(vi sum, vi weights, vi word) {
    ACCUMULATE(VNNI "vpdpwssd", sum, word, weights);
    return sum;
}

INLINE vi v_dot8(vi sum, vi weights, vi word) {
    ACCUMULATE(VNNI "vpdpbusd", sum, word, weights);
    return sum;
}
#else
INLINE vi v_dot16(vi sum, vi weights, vi word) {
    vi products;
    __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                     : "+" VECTOR(sum), "=" VECTOR(products)
                     : VECTOR(word), VECTOR(weights));
    return sum;
}
#endif
