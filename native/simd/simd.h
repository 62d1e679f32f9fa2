/* The vector layer. Kernels are written once over this, and compiled for each instruction set.
 *
 * Plain arithmetic uses the compiler's vector operators. A set's header gives LANES, TILE_ROWS and
 * the few operations below that have no operator. Nothing is contracted into an FMA unless it
 * says v_fma, which keeps integer results bit-equal everywhere. */
#ifndef CONVLET_SIMD_H
#define CONVLET_SIMD_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* INLINE functions are specialised by their constant arguments, and EACH loops are unrolled so
 * that the arrays that they index become registers. Instrumenting all those copies would take a
 * sanitiser many minutes, so it gets the plain form. */
#ifdef __SANITIZE_ADDRESS__
#define INLINE static inline
#define EACH(i, n) for (int i = 0; i < (n); i++)
#else
#define INLINE static inline __attribute__((always_inline))
#define EACH(i, n) _Pragma("GCC unroll 32") for (int i = 0; i < (n); i++)
#endif
#define NOINLINE static __attribute__((noinline))
#define NOT_UNROLLED _Pragma("GCC unroll 1")

/* Hides how a counter advances. The compiler would give each address that depends on it a
 * register of its own, and spend longer setting those up than a short loop takes. */
#define OPAQUE(counter) __asm__("" : "+r"(counter))

#define PASTE(a, b, c) a##b##_##c
#define SUFFIXED(name, isa) PASTE(convlet_, name, isa)
#define KERNEL(name) SUFFIXED(name, ISA)
/* Names a float kernel that a set shares with the set that it extends with integer instructions. */
#define BASE_KERNEL(name) SUFFIXED(name, BASE_ISA)

#define VECTOR_TYPES                                                                               \
    typedef float vf __attribute__((vector_size(4 * LANES)));                                      \
    typedef int32_t vi __attribute__((vector_size(4 * LANES)));                                    \
    typedef uint32_t vu __attribute__((vector_size(4 * LANES)))

INLINE int32_t load_i32(const void *p) {
    int32_t value;
    memcpy(&value, p, sizeof value);
    return value;
}

#include ISA_HEADER

#ifndef MOST_PREFETCHES
#define MOST_PREFETCHES 8
#endif

/* Hints for the compiler that only x86.h needs. */
#ifndef KEEP_IN_REGISTER
#define PIN(sum, slot) (void)(slot)
#define KEEP_IN_REGISTER(x) (void)(x)
#define IN_THIS_ORDER(x) (void)(x)
#endif

/* The element that a vector's lanes hold, and its most negative value. */
#ifndef WITH_HALF_LANES
#define REAL CONVLET_FLOAT32
#define LOWEST_REAL (-FLT_MAX)
typedef float real;
#endif
enum { VECTOR_BYTES = sizeof(vf), REAL_BYTES = sizeof(real) };

/* With the operands in this order x86 keeps a NaN, as NEON does, so a broken model is noticed. */
INLINE vf v_clamp(vf x, vf low, vf high) { return v_min(high, v_max(low, x)); }

/* The maximum, but a NaN if either is one. On x86, v_max would drop a NaN in `a`. */
#ifndef v_larger
INLINE vf v_larger(vf a, vf b) { return (vf)((vi)v_max(a, b) | (a != a)); }
#endif

INLINE vf v_select(vi mask, vf yes, vf no) { return (vf)((mask & (vi)yes) | (~mask & (vi)no)); }

/* The `_n` forms touch only the first n lanes of memory, where 0 < n <= LANES. */
INLINE vf v_load_n(const void *p, int n) { return n == LANES ? v_load(p) : v_load_part(p, n); }

INLINE void v_store_n(void *p, vf x, int n) {
    if (n == LANES)
        v_store(p, x);
    else
        v_store_part(p, x, n);
}

/* Loads `count` vectors and steps past them. */
#ifndef v_load_next
INLINE void v_load_next(vf *vectors, int count, const char **p) {
    EACH(i, count)
        vectors[i] = v_load(*p + i * VECTOR_BYTES);
    *p += count * VECTOR_BYTES;
}
#endif

#ifndef WITH_HALF_LANES
#include "across.h"
#include "bytes.h"
#endif

/* A GEMM walks its rows in slices, and takes a slice's words in turn: by lane where the set can
 * multiply by one, and otherwise broadcast straight from memory. */
enum { SLICE_BYTES = 16 };
#ifndef LANE_MULTIPLY
#include "broadcast.h"
#endif

#endif
