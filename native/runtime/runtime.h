/* What the executor and the kernels share. */
#ifndef CONVLET_RUNTIME_H
#define CONVLET_RUNTIME_H

#include <stdint.h>
#include <time.h>

#include "convlet.h"

/* The one list of kernels. Dispatch is built from it, and Python reads it by name. */
#define CONVLET_KERNELS(X)                                                                         \
    X(conv)                                                                                        \
    X(block)                                                                                       \
    X(spectral)                                                                                    \
    X(spectra)                                                                                     \
    X(spectral_products)                                                                           \
    X(spectral_outputs)                                                                            \
    X(product) X(elementwise) X(gather) X(reduce) X(softmax) X(layer_norm) X(local_response_norm)

/* The kernels that are also compiled for float16. */
#define CONVLET_HALF_KERNELS(X)                                                                    \
    X(conv) X(block) X(spectral) X(spectra) X(spectral_products) X(spectral_outputs) X(elementwise)

/* One thread's state within one step, for one image. It is unrelated to the server's workers. */
typedef struct {
    char *spaces[CONVLET_SCRATCH + 1];
    int previous;   /* the task that this thread ran last, or -1 */
    int staged;     /* a kernel's own note of what its scratch space holds, or -1 */
    double longest; /* the largest L2 norm of any input pixel once it is known, or -1 */
    uint64_t ticks[CONVLET_MAX_PHASES]; /* spent in each phase of a fused step */
} worker;

typedef void kernel(const convlet_step *step, int task, worker *self);

struct gemm;

typedef struct {
    convlet_format_info info;
    /* Computes `columns` columns, from the panel at `weights` on. */
    void (*multiply)(const struct gemm *job, const convlet_panels *panels, const char *weights,
                     int columns);
    int64_t (*spin)(int rounds); /* gives the multiply-adds that it did */
} number_format;

typedef struct {
    const char *name;
    kernel *const *kernels, *const *half_kernels;
    void (*resize)(const convlet_resize_job *job);
    const number_format *(*format)(convlet_format format); /* or NULL */
} instruction_set;

const instruction_set *convlet_instruction_set(int isa);

/* Calls `work` on the calling thread as thread 0, and on whichever of threads 1 to `threads` - 1
 * wake before that call returns. So thread 0 must be able to finish the job alone. */
void convlet_pool_run(convlet_pool *pool, int threads, void (*work)(const void *job, int thread),
                      const void *job);

/* One iteration of a spin wait, which `*turns` counts. Yields the CPU if the wait is long. */
void convlet_relax(int *turns);

static inline int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* A cheaper clock in no particular unit, for sharing a step's time out among its phases. */
static inline uint64_t ticks(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t count;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
#else
    return (uint64_t)nanoseconds();
#endif
}

/* Counts the ticks from `since` until now towards a phase, and returns the current tick. */
static inline uint64_t charge(worker *self, int phase, uint64_t since) {
    uint64_t now = ticks();
    self->ticks[phase] += now > since ? now - since : 0;
    return now;
}

#endif
