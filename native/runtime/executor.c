/* Runs a plan. Every thread walks all the steps, and a step ends when its tasks do.
 *
 * Each thread has a share of consecutive tasks, so that it meets the same rows in layer after
 * layer. It takes its own from the front and then steals other threads' from the back. */
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "runtime.h"

/* A step has one line for its progress, then one for each thread's share. */
typedef struct {
    alignas(64) atomic_int done;
    atomic_bool overflowed;
    _Atomic uint64_t ticks[3];
    int64_t ended;
    _Atomic uint64_t claims; /* from the front in the low half, from the back in the high */
} control_line;

static control_line *control(const convlet_job *job, int step) {
    return (control_line *)job->control + (size_t)step * (job->threads + 1);
}

int64_t convlet_control_bytes(int steps, int threads) {
    return (int64_t)sizeof(control_line) * steps * (threads + 1);
}

/* Gives a task from `first` to `end`, or -1 when they are all taken. */
static int claim(_Atomic uint64_t *claims, int first, int end, bool own) {
    uint64_t seen = atomic_load_explicit(claims, memory_order_relaxed);
    if ((int)(uint32_t)seen + (int)(seen >> 32) >= end - first)
        return -1;
    seen = atomic_fetch_add_explicit(claims, own ? 1 : UINT64_C(1) << 32, memory_order_relaxed);
    int front = (int)(uint32_t)seen, back = (int)(seen >> 32);
    return front + back >= end - first ? -1 : own ? first + front : end - 1 - back;
}

/* ARM notes every overflow in a flag, at no cost. That finds a value beyond float16's range even
 * where a later clamp hides it. Clears the flag. */
static bool take_overflow(void) {
#if defined(__aarch64__)
    enum { OVERFLOW_FLAG = 1 << 2 };
    uint64_t status;
    __asm__ volatile("mrs %0, fpsr" : "=r"(status) : : "memory");
    if (status & OVERFLOW_FLAG)
        __asm__ volatile("msr fpsr, %0" : : "r"(status & ~(uint64_t)OVERFLOW_FLAG) : "memory");
    return status & OVERFLOW_FLAG;
#else
    return false;
#endif
}

static void run_step(const convlet_job *job, int index, kernel *run, int thread, worker *self) {
    const convlet_step *step = &job->steps[index];
    control_line *progress = control(job, index);
    int count = 0, threads = job->threads;
    self->previous = self->staged = -1;
    self->longest = -1;
    memset(self->ticks, 0, sizeof self->ticks);
    for (int turn = 0; turn < threads; turn++) {
        int owner = (thread + turn) % threads;
        int first = (int)(((int64_t)step->tasks * owner + threads - 1) / threads);
        int end = (int)(((int64_t)step->tasks * (owner + 1) + threads - 1) / threads);
        _Atomic uint64_t *claims = &progress[1 + owner].claims;
        for (int task; (task = claim(claims, first, end, turn == 0)) >= 0; count++) {
            run(step, task, self);
            self->previous = task;
        }
    }
    if (count) {
        if (take_overflow() && step->has_halves)
            atomic_store_explicit(&progress->overflowed, true, memory_order_relaxed);
        for (int phase = 0; phase < 3 && step->layers[1] >= 0; phase++)
            atomic_fetch_add_explicit(&progress->ticks[phase], self->ticks[phase],
                                      memory_order_relaxed);
        int before = atomic_fetch_add_explicit(&progress->done, count, memory_order_release);
        if (before + count == step->tasks)
            progress->ended = nanoseconds();
    }
    int turns = 0;
    while (atomic_load_explicit(&progress->done, memory_order_acquire) < step->tasks)
        convlet_relax(&turns);
}

/* Denormal numbers are a hundred times slower on some cores, and mean nothing to a classifier.
 * Sets the floating-point mode to `mode`, or with `flush` adds flushing. Gives the old mode. */
static uint64_t swap_float_mode(uint64_t mode, bool flush) {
    uint64_t old = 0;
#if defined(__x86_64__)
    old = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr((unsigned)(flush ? old | 0x8040 : mode));
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(old));
    __asm__ volatile("msr fpcr, %0" : : "r"(flush ? old | 1 << 24 : mode));
#else
    (void)mode, (void)flush;
#endif
    return old;
}

static void walk(const void *argument, int thread) {
    const convlet_job *job = argument;
    const instruction_set *set = convlet_instruction_set(job->isa);
    worker self = {.spaces = {
                       [CONVLET_ARENA] = job->arena,
                       [CONVLET_CONSTANTS] = (char *)job->constants,
                       [CONVLET_INPUT] = (char *)job->input,
                       [CONVLET_SCRATCH] = job->scratch + thread * job->scratch_bytes,
                   }};
    uint64_t mode = swap_float_mode(0, true);
    take_overflow();
    for (int index = 0; index < job->step_count; index++) {
        const convlet_step *step = &job->steps[index];
        kernel *const *kernels = step->real == CONVLET_FLOAT16 ? set->half_kernels : set->kernels;
        run_step(job, index, kernels[step->kernel], thread, &self);
    }
    swap_float_mode(mode, false);
}

/* Shares each step's wall time out among its layers, by the ticks spent in each. */
static void record_times(const convlet_job *job, int64_t start) {
    memset(job->seconds, 0, sizeof *job->seconds * (size_t)job->layer_count);
    for (int index = 0; index < job->step_count; index++) {
        const int32_t *layers = job->steps[index].layers;
        control_line *progress = control(job, index);
        int64_t end = progress->ended > start ? progress->ended : start;
        double shares[3] = {0}, total = 0;
        for (int phase = 0; phase < 3 && layers[phase] >= 0; phase++)
            total += shares[phase] =
                1.0 + (double)atomic_load_explicit(&progress->ticks[phase], memory_order_relaxed);
        for (int phase = 0; phase < 3 && layers[phase] >= 0; phase++)
            job->seconds[layers[phase]] += 1e-9 * (double)(end - start) * shares[phase] / total;
        start = end;
    }
}

int convlet_run(convlet_pool *pool, const convlet_job *job) {
    int64_t start = nanoseconds();
    memset(job->control, 0, (size_t)convlet_control_bytes(job->step_count, job->threads));
    convlet_pool_run(pool, job->threads, walk, job);
    record_times(job, start);
    for (int index = 0; index < job->step_count; index++)
        if (atomic_load_explicit(&control(job, index)->overflowed, memory_order_relaxed))
            return 1;
    return 0;
}
