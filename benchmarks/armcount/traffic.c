/* A plugin for qemu 7.2 to 8.2. It counts the bytes that move between a cache and memory between
 * two calls of getppid(), and writes a "size moved" line for each cache to $TRAFFIC_OUT. For one
 * guest thread.
 *
 * Each argument `bytes=SIZE` adds a cache: 16 ways of 64-byte lines, which starts empty and drops
 * the line that was least recently used. A store that misses fetches nothing, as when a core writes
 * whole lines. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* From qemu-plugin.h, which Debian 12 does not package. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void *callback);
void qemu_plugin_register_vcpu_mem_cb(void *insn, void *callback, int flags, int rw, void *data);
void qemu_plugin_reset(uint64_t id, void (*callback)(uint64_t));
size_t qemu_plugin_tb_n_insns(const void *tb);
void *qemu_plugin_tb_get_insn(const void *tb, size_t index);
bool qemu_plugin_mem_is_store(uint32_t info);

enum { GETPPID = 173, NO_REGISTERS = 0, LOADS_AND_STORES = 3 };
enum { LINE = 64, WAYS = 16, MAX_CACHES = 4 };
int qemu_plugin_version = 1;

/* A way holds a line's number times two, plus one if it is dirty. The newest comes first. */
typedef struct {
    uint64_t sets, moved, (*ways)[WAYS];
} cache;
static cache caches[MAX_CACHES];
static int cache_count;

static void touch(cache *c, uint64_t line, bool store) {
    uint64_t *ways = c->ways[(line ^ line >> 12) % c->sets], older = ways[0];
    for (int way = 1; way < WAYS && older / 2 != line; way++) {
        uint64_t newer = older;
        older = ways[way], ways[way] = newer;
    }
    bool hit = older / 2 == line, dirty = older & 1;
    if (!hit)
        c->moved += LINE * (!store + dirty);
    ways[0] = 2 * line + (store || (hit && dirty));
}

static void accessed(unsigned cpu, uint32_t info, uint64_t address, void *data) {
    static uint64_t last;
    bool store = qemu_plugin_mem_is_store(info);
    uint64_t access = address / LINE * 2 + store;
    for (int i = 0; i < cache_count && access != last; i++)
        touch(caches + i, address / LINE, store);
    last = access;
}

static void translated(uint64_t id, void *tb) {
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(tb); i++)
        qemu_plugin_register_vcpu_mem_cb(qemu_plugin_tb_get_insn(tb, i), accessed, NO_REGISTERS,
                                         LOADS_AND_STORES, NULL);
}

static void stop(uint64_t id, unsigned cpu, int64_t number) {
    if (number != GETPPID)
        return;
    FILE *out = fopen(getenv("TRAFFIC_OUT"), "w");
    for (int i = 0; i < cache_count; i++)
        fprintf(out, "%" PRIu64 " %" PRIu64 "\n", caches[i].sets * WAYS * LINE, caches[i].moved);
    fclose(out);
}

static void watch(uint64_t id) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_vcpu_syscall_cb(id, stop);
}

/* Instrumentation starts only here, so that loading the model is not slowed. The reset makes qemu
 * translate all code again. */
static void start(uint64_t id, unsigned cpu, int64_t number) {
    if (number == GETPPID)
        qemu_plugin_reset(id, watch);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    for (; cache_count < argc; cache_count++) {
        uint64_t bytes;
        if (cache_count == MAX_CACHES || sscanf(argv[cache_count], "bytes=%" SCNu64, &bytes) != 1)
            return 1;
        uint64_t sets = bytes / (WAYS * LINE);
        caches[cache_count] = (cache){.sets = sets, .ways = calloc(sets, sizeof *caches->ways)};
    }
    qemu_plugin_register_vcpu_syscall_cb(id, start);
    return 0;
}
