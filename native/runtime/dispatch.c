/* Lists the instruction sets that were built, and calls into them. */
#include <stddef.h>

#include "cpu.h"
#include "runtime.h"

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
