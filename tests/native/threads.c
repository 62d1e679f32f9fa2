/* The executor and the thread pool, for ThreadSanitizer.
 *
 * Each task adds to a cell that another task wrote in the step before, with plain loads and
 * stores. A task run twice or not at all gives a wrong sum, and a missing barrier is a race. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime.h"

enum { STEPS = 12, TASKS = 23, MOST_THREADS = 5, MOST_IMAGES = 3, RUNS = 600 };

static int tasks_in(int step) { return 1 + step * 7 % TASKS; }

static void relay(const convlet_step *step, int task, worker *self) {
    int (*cells)[TASKS] = (int (*)[TASKS])self->spaces[CONVLET_ARENA];
    int index = step->layers[0];
    cells[index][task] += 1 + (index ? cells[index - 1][(task + 3) % tasks_in(index - 1)] : 0);
    *self->spaces[CONVLET_SCRATCH] = (char)task;
    self->ticks[1]++;
}

const instruction_set *convlet_instruction_set(int isa) {
    static kernel *const kernels[] = {relay};
    static const instruction_set set = {.kernels = kernels};
    return &set + isa;
}

int main(void) {
    static convlet_step steps[STEPS];
    for (int i = 0; i < STEPS; i++)
        steps[i] = (convlet_step){
            .tasks = tasks_in(i), .together = i % 5 > 2, .layers = {i, i % 2 ? i : -1, -1}};
    char *control =
        aligned_alloc(64, (size_t)convlet_control_bytes(STEPS, MOST_THREADS, MOST_IMAGES));
    convlet_pool *pool = convlet_pool_new();
    for (int run = 0; run < RUNS; run++) {
        int cells[MOST_IMAGES][STEPS][TASKS] = {0};
        char scratch[MOST_IMAGES * MOST_THREADS * 64];
        double seconds[MOST_IMAGES][STEPS];
        convlet_job job = {.step_count = STEPS,
                           .layer_count = STEPS,
                           .steps = steps,
                           .threads = 1 + run % MOST_THREADS,
                           .images = 1 + run % MOST_IMAGES,
                           .arena = (char *)cells,
                           .arena_bytes = sizeof *cells,
                           .scratch = scratch,
                           .scratch_bytes = 64,
                           .control = control,
                           .seconds = *seconds};
        convlet_run(pool, &job);
        for (int image = 0; image < job.images; image++)
            for (int i = 0; i < STEPS; i++)
                for (int task = 0; task < tasks_in(i); task++)
                    if (cells[image][i][task] != i + 1 || seconds[image][i] < 0) {
                        printf("run %d: step %d, task %d gave %d\n", run, i, task,
                               cells[image][i][task]);
                        return 1;
                    }
        if (run % 7 == 0) /* long enough for the threads to fall asleep */
            nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
        if (run % 100 == 99)
            convlet_pool_free(pool), pool = convlet_pool_new();
    }
    convlet_pool_free(pool);
    free(control);
    printf("%d runs on 1 to %d threads gave the right sums\n", RUNS, MOST_THREADS);
    return 0;
}
