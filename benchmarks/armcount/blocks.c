/* A plugin for qemu 7.2 to 8.2. It counts how often each block of guest code runs between two calls
 * of getppid(), and writes "count address bytes" lines to $BLOCKS_OUT. For one guest thread. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* From qemu-plugin.h, which Debian 12 does not package. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void *callback);
void qemu_plugin_register_vcpu_tb_exec_inline(void *tb, int op, void *counter, uint64_t amount);
size_t qemu_plugin_tb_n_insns(const void *tb);
uint64_t qemu_plugin_tb_vaddr(const void *tb);
void *qemu_plugin_tb_get_insn(const void *tb, size_t index);
const void *qemu_plugin_insn_data(const void *insn);

enum { GETPPID = 173, ADD_U64 = 0 };
int qemu_plugin_version = 1;

typedef struct block {
    struct block *next;
    uint64_t count, address;
    size_t size;
    unsigned char code[];
} block;
static block *blocks;

static void translated(uint64_t id, void *tb) {
    size_t instructions = qemu_plugin_tb_n_insns(tb);
    block *b = calloc(1, sizeof *b + 4 * instructions);
    for (size_t i = 0; i < instructions; i++)
        memcpy(b->code + 4 * i, qemu_plugin_insn_data(qemu_plugin_tb_get_insn(tb, i)), 4);
    b->address = qemu_plugin_tb_vaddr(tb);
    b->size = 4 * instructions;
    b->next = blocks;
    blocks = b;
    qemu_plugin_register_vcpu_tb_exec_inline(tb, ADD_U64, &b->count, 1);
}

static void write_counts(void) {
    FILE *out = fopen(getenv("BLOCKS_OUT"), "w");
    for (block *b = blocks; b; b = b->next) {
        if (!b->count)
            continue;
        fprintf(out, "%" PRIu64 " %" PRIx64 " ", b->count, b->address);
        for (size_t i = 0; i < b->size; i++)
            fprintf(out, "%02x", b->code[i]);
        fputc('\n', out);
    }
    fclose(out);
}

static void called(uint64_t id, unsigned cpu, int64_t number) {
    static int counting;
    if (number != GETPPID)
        return;
    if (counting)
        write_counts();
    for (block *b = blocks; b; b = b->next)
        b->count = 0;
    counting = !counting;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_vcpu_syscall_cb(id, called);
    return 0;
}
