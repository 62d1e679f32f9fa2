/* For each instruction set, whether this CPU runs it. The dispatcher asks at run time, and so does
 * the build when it compiles for this CPU only. */
#ifndef CONVLET_CPU_H
#define CONVLET_CPU_H

#include <stdbool.h>

static inline bool has_portable(void) { return true; }

#if defined(__x86_64__)
#include <cpuid.h>

/* The compiler's check reads cpuid, and xgetbv for what the operating system saves. */
#define HAS(feature) __builtin_cpu_supports(feature)
static inline bool has_avx2(void) { return HAS("avx2") && HAS("fma"); }

static inline bool has_avxvnni(void) {
#ifdef EVEX_AVXVNNI
    return HAS("avx512vl") && HAS("avx512vnni");
#else /* which older compilers cannot ask for by name */
    unsigned features, unused;
    return has_avx2() && __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) &&
           features & 1 << 4;
#endif
}

#ifdef EMULATE_AVX512
static inline bool has_avx512(void) { return has_avx2(); }
static inline bool has_avx512vnni(void) { return has_avx2(); }
#else
static inline bool has_avx512(void) {
    return HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl");
}
static inline bool has_avx512vnni(void) { return has_avx512() && HAS("avx512vnni"); }
#endif

#elif defined(__aarch64__)
#include <sys/auxv.h>
/* HWCAP_ASIMDHP, HWCAP_ASIMDDP and HWCAP2_I8MM */
enum { HALVES = 1 << 10, DOT_PRODUCT = 1 << 20, I8MM = 1 << 13 };
static inline bool has_neon(void) { return true; }
static inline bool has_neondot(void) {
    return getauxval(AT_HWCAP) & DOT_PRODUCT && getauxval(AT_HWCAP) & HALVES;
}
static inline bool has_neoni8mm(void) { return has_neondot() && getauxval(AT_HWCAP2) & I8MM; }
#endif

#endif
