"""Predicts a Raspberry Pi's inference time without the board.

Time under emulation says nothing about speed. But qemu can count the instructions and the memory
accesses of one warm inference, for Convlet and for the other runtimes' own arm64 wheels. Then:

    time = cycles x seconds per cycle / threads + bytes / memory rate

cycles   Each hot basic block costs its port bound in LLVM's model of the Neoverse N1, a close
         relative of the Cortex-A76, and at least a quarter cycle an instruction. The Pi 4 uses
         the same costs, because LLVM's models of the A53, A55, A72 and A76 are misleading. Its
         vector unit is half as wide, so a modelled cycle takes two of its own.
bytes    The traffic between the cache and memory. traffic.c passes every access through a 16-way
         least-recently-used cache. A store that misses fetches nothing.
threads  Only one thread is counted. Four threads are assumed to share the cycles evenly and to
         move the same bytes. On a busy board, four workers each run their own image, and each
         has only its share of the cache.

Only the memory rates are fitted, and only to ncnn's published times: benchmarks.armcount.fit shows
how well. Instruction and memory latencies, the first-level cache, prefetching, and threads waiting
at the end of a step are not modelled. So prefer changes that help on any memory system, such as
moving fewer bytes for the same arithmetic.
"""
