/* Runs a plan. Every thread walks all the steps, and a step ends when its tasks do.
 *
 * Each thread has a share of consecutive tasks, so that it meets the same rows in layer after
 * layer. It takes its own from the front and then steals other threads' from the back.
 *
 * Of several images, each goes alone through the steps that mostly read tensors, so that those stay
 * in the cache. In a step that mostly reads weights, each task serves all the images in turn. */
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "runtime.h"

/* A step has one cache line for its progress, then one for each thread's share. */
typedef struct {
    alignas(64) atomic_int done;
    atomic_bool overflowed;
    _Atomic uint64_t ticks[CONVLET_MAX_PHASES];
    int64_t ended;
    _Atomic uint64_t claims; /* from the front in the low half, from the back in the high */
} control_line;

/* One step, for `images` images from `image` on. */
typedef struct {
    int step, image, images;
} visit;

static control_line *control(const convlet_job *job, visit at) {
    size_t index = (size_t)at.image * (size_t)job->step_count + (size_t)at.step;
    return (control_line *)job->control + index * (size_t)(job->threads + 1);
}

int64_t convlet_control_bytes(int steps, int threads, int images) {
    return (int64_t)sizeof(control_line) * steps * (threads + 1) * images;
}

/* Past the last step, `step` is the job's `step_count`. */
static visit first_visit(const convlet_job *job, int step) {
    bool together = step < job->step_count && job->steps[step].together;
    return (visit){.step = step, .images = together ? job->images : 1};
}

static visit next_visit(const convlet_job *job, visit at) {
    const convlet_step *steps = job->steps;
    int next = at.step + 1;
    if (!steps[at.step].together && next < job->step_count && !steps[next].together)
        return (visit){.step = next, .image = at.image, .images = 1};
    if (at.image + at.images == job->images)
        return first_visit(job, next);
    while (at.step > 0 && !steps[at.step - 1].together)
        at.step--;
    return (visit){.step = at.step, .image = at.image + 1, .images = 1};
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

/* Reads and clears ARM's overflow flag, which the CPU sets at no cost. It reveals a value beyond
 * float16's range even where a later clamp hides it. */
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

static int phases(const convlet_step *step) {
    int count = 0;
    while (count < CONVLET_MAX_PHASES && step->layers[count] >= 0)
        count++;
    return count;
}

static void forget_scratch(worker *self) { self->previous = self->staged = -1, self->longest = -1; }

static void run_task(const instruction_set *set, const convlet_step *step, int task, worker *self) {
    if (step->kernel >= 0) {
        kernel *const *kernels = step->real == CONVLET_FLOAT16 ? set->half_kernels : set->kernels;
        kernels[step->kernel](step, task, self);
        self->previous = task;
        return;
    }
    const convlet_step *member = step + step->chain.first + task * step->chain.members;
    for (int phase = 0; phase < step->chain.members; phase++, member++) {
        uint64_t start = ticks();
        worker inner = *self; /* a block counts ticks of its own */
        forget_scratch(&inner);
        for (int part = 0; part < member->tasks; part++)
            run_task(set, member, part, &inner);
        charge(self, phase, start);
    }
}

static worker new_worker(const convlet_job *job, int image, int scratch) {
    worker self = {.spaces = {
                       [CONVLET_ARENA] = job->arena + image * job->arena_bytes,
                       [CONVLET_CONSTANTS] = (char *)job->constants,
                       [CONVLET_INPUT] = (char *)job->inputs[image],
                       [CONVLET_SCRATCH] = job->scratch + scratch * job->scratch_bytes,
                   }};
    forget_scratch(&self);
    return self;
}

static void run_step(const convlet_job *job, const instruction_set *set, visit at, int thread) {
    const convlet_step *step = &job->steps[at.step];
    control_line *progress = control(job, at);
    int count = 0, threads = job->threads;
    worker workers[CONVLET_MAX_IMAGES];
    for (int i = 0; i < at.images; i++)
        workers[i] = new_worker(job, at.image + i, i * threads + thread);
    for (int turn = 0; turn < threads; turn++) {
        int owner = (thread + turn) % threads;
        int first = (int)(((int64_t)step->tasks * owner + threads - 1) / threads);
        int end = (int)(((int64_t)step->tasks * (owner + 1) + threads - 1) / threads);
        _Atomic uint64_t *claims = &progress[1 + owner].claims;
        for (int task; (task = claim(claims, first, end, turn == 0)) >= 0; count++)
            for (int i = 0; i < at.images; i++)
                run_task(set, step, step->backwards ? first + end - 1 - task : task, &workers[i]);
    }
    if (count) {
        if (take_overflow() && step->has_halves)
            atomic_store_explicit(&progress->overflowed, true, memory_order_relaxed);
        for (int phase = 0; phase < phases(step) && phases(step) > 1; phase++)
            for (int i = 0; i < at.images; i++)
                atomic_fetch_add_explicit(&progress->ticks[phase], workers[i].ticks[phase],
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
    uint64_t mode = swap_float_mode(0, true);
    take_overflow();
    for (visit at = first_visit(job, 0); at.step < job->step_count; at = next_visit(job, at))
        run_step(job, set, at, thread);
    swap_float_mode(mode, false);
}

/* Shares a step's wall time out evenly among its images, and among its layers by their ticks. */
static void record_time(const convlet_job *job, visit at, double seconds) {
    const convlet_step *step = &job->steps[at.step];
    control_line *progress = control(job, at);
    double shares[CONVLET_MAX_PHASES], total = 0;
    int count = phases(step);
    for (int phase = 0; phase < count; phase++)
        total += shares[phase] =
            1.0 + (double)atomic_load_explicit(&progress->ticks[phase], memory_order_relaxed);
    for (ptrdiff_t image = at.image; image < at.image + at.images; image++)
        for (int phase = 0; phase < count; phase++)
            job->seconds[image * job->layer_count + step->layers[phase]] +=
                seconds / at.images * shares[phase] / total;
}

int convlet_run(convlet_pool *pool, const convlet_job *job) {
    int64_t start = nanoseconds();
    bool overflowed = false;
    memset(job->control, 0,
           (size_t)convlet_control_bytes(job->step_count, job->threads, job->images));
    convlet_pool_run(pool, job->threads, walk, job);
    memset(job->seconds, 0, sizeof *job->seconds * (size_t)(job->layer_count * job->images));
    for (visit at = first_visit(job, 0); at.step < job->step_count; at = next_visit(job, at)) {
        control_line *progress = control(job, at);
        int64_t end = progress->ended > start ? progress->ended : start;
        record_time(job, at, 1e-9 * (double)(end - start));
        overflowed |= atomic_load_explicit(&progress->overflowed, memory_order_relaxed);
        start = end;
    }
    return overflowed;
}
