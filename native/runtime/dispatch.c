/* Finds out which instruction sets this CPU runs, and calls into them. */
#include <stdbool.h>
#include <stddef.h>

#include "runtime.h"

static bool has_portable(void) { return true; }

#if defined(__x86_64__)
#include <cpuid.h>

/* The compiler's check reads cpuid, and xgetbv for what the operating system saves. */
#define HAS(feature) __builtin_cpu_supports(feature)
static bool has_avx2(void) { return HAS("avx2") && HAS("fma"); }

static bool has_avxvnni(void) {
#ifdef EVEX_AVXVNNI
    return HAS("avx512vl") && HAS("avx512vnni");
#else /* which older compilers cannot ask for by name */
    unsigned features, unused;
    return has_avx2() && __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) &&
           features & 1 << 4;
#endif
}

#ifdef EMULATE_AVX512
static bool has_avx512(void) { return has_avx2(); }
static bool has_avx512vnni(void) { return has_avx2(); }
#else
static bool has_avx512(void) {
    return HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl");
}
static bool has_avx512vnni(void) { return has_avx512() && HAS("avx512vnni"); }
#endif

#elif defined(__aarch64__)
#include <sys/auxv.h>
/* HWCAP_ASIMDHP, HWCAP_ASIMDDP and HWCAP2_I8MM */
enum { HALVES = 1 << 10, DOT_PRODUCT = 1 << 20, I8MM = 1 << 13 };
static bool has_neon(void) { return true; }
static bool has_neondot(void) {
    return getauxval(AT_HWCAP) & DOT_PRODUCT && getauxval(AT_HWCAP) & HALVES;
}
static bool has_neoni8mm(void) { return has_neondot() && getauxval(AT_HWCAP2) & I8MM; }
#endif

/* The build defines INSTRUCTION_SETS as X(portable) X(avx2) ... */
#define X(isa) extern const instruction_set convlet_table_##isa;
INSTRUCTION_SETS
#undef X

static const struct {
    const instruction_set *table;
    bool (*supported)(void);
} sets[] = {
#define X(isa) {&convlet_table_##isa, has_##isa},
    INSTRUCTION_SETS
#undef X
    {NULL, NULL}};

const instruction_set *convlet_instruction_set(int isa) { return sets[isa].table; }
int convlet_isa_supported(int isa) { return sets[isa].supported(); }
void convlet_resize(int isa, const convlet_resize_job *job) { sets[isa].table->resize(job); }

const char *convlet_isa_name(int isa) { return sets[isa].table ? sets[isa].table->name : NULL; }

const convlet_format_info *convlet_describe_format(int isa, convlet_format format) {
    const number_format *found = sets[isa].table->format(format);
    return found ? &found->info : NULL;
}

const char *convlet_kernel_name(int kernel) {
#define NAME(name) #name,
    static const char *const names[] = {CONVLET_KERNELS(NAME) NULL};
    return names[kernel];
}

double convlet_peak(int isa, convlet_format format) {
    double best = 0;
    for (int attempt = 0; attempt < 20; attempt++) {
        int64_t start = nanoseconds();
        double work = (double)sets[isa].table->format(format)->spin(100000);
        double rate = work * 1e9 / (double)(nanoseconds() - start + 1);
        best = rate > best ? rate : best;
    }
    return best;
}
