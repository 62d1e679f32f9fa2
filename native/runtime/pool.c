/* The thread pool. Threads start on first need, and sleep between runs. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "runtime.h"

enum { MAX_THREADS = 256, OPEN = 1 << 30 };

/* How long a thread spins after a run: enough to catch the next image of a batch, and too little to
 * heat a board. */
enum { LINGER_NANOSECONDS = 100000 };

typedef struct {
    convlet_pool *pool;
    pthread_t thread;
    int index;
} member;

struct convlet_pool {
    atomic_int gate;   /* OPEN while a run may be joined, plus the number of members inside */
    atomic_uint round; /* changes, under `lock`, for each run and to stop */
    atomic_bool stop;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    /* Written while the gate is shut and empty, and read only from inside. */
    void (*work)(const void *job, int thread);
    const void *job;
    int threads;
    int started;
    member members[MAX_THREADS];
};

void convlet_relax(int *turns) {
    if (*turns >= 2000) {
        sched_yield();
        return;
    }
    ++*turns;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static unsigned await_round(convlet_pool *pool, unsigned seen) {
    int turns = 0;
    for (int64_t until = nanoseconds() + LINGER_NANOSECONDS; nanoseconds() < until;) {
        unsigned round = atomic_load_explicit(&pool->round, memory_order_acquire);
        if (round != seen)
            return round;
        convlet_relax(&turns);
    }
    pthread_mutex_lock(&pool->lock);
    unsigned round;
    while ((round = atomic_load_explicit(&pool->round, memory_order_acquire)) == seen)
        pthread_cond_wait(&pool->wake, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    return round;
}

static void next_round(convlet_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add_explicit(&pool->round, 1, memory_order_release);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
}

static bool enter(convlet_pool *pool) {
    int gate = atomic_load_explicit(&pool->gate, memory_order_relaxed);
    while (gate & OPEN)
        if (atomic_compare_exchange_weak_explicit(&pool->gate, &gate, gate + 1,
                                                  memory_order_acquire, memory_order_relaxed))
            return true;
    return false;
}

static void *serve(void *argument) {
    const member *self = argument;
    convlet_pool *pool = self->pool;
    for (unsigned seen = 0;;) {
        seen = await_round(pool, seen);
        if (atomic_load_explicit(&pool->stop, memory_order_relaxed))
            return NULL;
        if (enter(pool)) {
            if (self->index < pool->threads)
                pool->work(pool->job, self->index);
            atomic_fetch_sub_explicit(&pool->gate, 1, memory_order_release);
        }
    }
}

/* If the system refuses a thread, the run is merely slower. */
static void start_members(convlet_pool *pool, int count) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* leaves all signals to the program's threads */
    for (; pool->started < count && pool->started < MAX_THREADS; pool->started++) {
        member *next = &pool->members[pool->started];
        *next = (member){.pool = pool, .index = pool->started + 1};
        if (pthread_create(&next->thread, NULL, serve, next))
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void convlet_pool_run(convlet_pool *pool, int threads, void (*work)(const void *job, int thread),
                      const void *job) {
    if (threads == 1) {
        work(job, 0);
        return;
    }
    if (pool->started < threads - 1)
        start_members(pool, threads - 1);
    pool->work = work, pool->job = job, pool->threads = threads;
    atomic_store_explicit(&pool->gate, OPEN, memory_order_release);
    next_round(pool);
    work(job, 0);
    atomic_fetch_sub_explicit(&pool->gate, OPEN, memory_order_relaxed);
    for (int turns = 0; atomic_load_explicit(&pool->gate, memory_order_acquire);)
        convlet_relax(&turns);
}

convlet_pool *convlet_pool_new(void) {
    convlet_pool *pool = calloc(1, sizeof *pool);
    if (pool) {
        pthread_mutex_init(&pool->lock, NULL);
        pthread_cond_init(&pool->wake, NULL);
    }
    return pool;
}

void convlet_pool_free(convlet_pool *pool) {
    atomic_store_explicit(&pool->stop, true, memory_order_relaxed);
    next_round(pool);
    for (int i = 0; i < pool->started; i++)
        pthread_join(pool->members[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
