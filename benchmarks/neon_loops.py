"""Checks the hot loops of an arm64 build from their disassembly, where there is no board to time.

A loop passes if it never touches the stack, keeps enough independent sums to hide a multiply's
latency, loads little for each multiply, and comes near the peak in LLVM's model of the Neoverse
N1, which stands in for the Cortex-A76.
"""

import re
import subprocess
import sys
from dataclasses import dataclass

from benchmarks.timing import print_header, print_row


@dataclass(frozen=True)
class Loop:
    function: str
    instruction: str  # the multiply, which also tells one instruction set's copy from another's
    sums: int = 8  # at least
    loads: float = 0.4  # at most, for each multiply
    per_cycle: float = 1.8  # at least; the N1 issues two FMLA or SDOT in a cycle, but one SMLAL
    cpu: str = "neoverse-n1"


LOOPS = (
    *(Loop(f"tile_{shape}_f32", "fmla") for shape in ("8x2", "7x2", "6x3", "5x3", "5x4")),
    *(Loop(f"tile_{shape}_f16", "fmla") for shape in ("8x2", "6x3", "5x4")),
    # Bytes in pairs: each SMULL comes with an SMLAL2 on the same pipe.
    *(Loop(f"tile_{shape}_i8", "sadalp", per_cycle=0.45) for shape in ("8x2", "5x3", "4x4")),
    *(Loop(f"tile_{shape}_i16", "smlal", per_cycle=0.9) for shape in ("8x2", "6x3", "4x4")),
    *(Loop(f"tile_{shape}_i8", "sdot") for shape in ("8x2", "6x3", "5x4")),
    # SMMLA does twice SDOT's work, and shares its pipes with the moves that pair its rows.
    *(
        Loop(f"tile_{shape}_i8", "smmla", loads=0.8, per_cycle=1.5, cpu="neoverse-n2")
        for shape in ("8x2", "6x3", "4x4")
    ),
    # A depthwise input meets only a few weights, so these load more. The 3 x 3 ones have no inner
    # loop: benchmarks.armcount.check limits their cycles.
    *(Loop(f"slide_WEIGHTED_5_{stride}_8", "fmla", loads=0.9) for stride in (1, 2)),
)


def functions(library: str) -> list[tuple[str, list[tuple[int, str]]]]:
    command = ["llvm-objdump-19", "--disassemble", "--no-show-raw-insn", library]
    found = []
    for text in subprocess.check_output(command, text=True).split("\n\n"):
        if name := re.match(r"\w+ <(\w+)", text):
            lines = re.findall(r"^ *(\w+):\s+(.+?)\s*(?://.*)?$", text, re.MULTILINE)
            found.append((name[1], [(int(at, 16), " ".join(line.split())) for at, line in lines]))
    return found


def hottest_loop(code: list[tuple[int, str]], instruction: str) -> list[str]:
    """Of the loops without a branch inside, the one with the most multiplies."""
    loops = [[""]]
    for at, line in code:
        if (jump := re.match(r"(?:b\.|cbn?z).* 0x(\w+) <", line)) and int(jump[1], 16) < at:
            body = [text for address, text in code if int(jump[1], 16) <= address < at]
            if not any(re.match(r"(b|bl|cbn?z|tbn?z|ret)\b", text) for text in body):
                loops.append(body)
    return max(loops, key=lambda body: sum(text.startswith(instruction) for text in body))


def cycles(body: list[str], cpu: str) -> float:
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={cpu}", "-iterations=100"]
    report = subprocess.check_output(command, input="\n".join(body), text=True)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / 100


def check_loop(loop: Loop, body: list[str]) -> bool:
    multiplies = [text for text in body if text.startswith(loop.instruction)]
    if not multiplies:
        print_row(loop.function, loop.instruction, *[""] * 4, "NOT FOUND")
        return False
    sums = len({text.split()[1] for text in multiplies})
    spills = sum(bool(re.search(r"\[(sp|x29)\b", text)) for text in body)
    loads = sum(text.startswith("ld") + text.startswith("ldp") for text in body) / len(multiplies)
    rate = len(multiplies) / cycles(body, loop.cpu)
    passed = not spills and sums >= loop.sums and loads <= loop.loads and rate >= loop.per_cycle
    figures = (sums, spills, f"{loads:.2f}", f"{rate:.2f}")
    print_row(loop.function, loop.instruction, *figures, "ok" if passed else "FAILED")
    return passed


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: python -m benchmarks.neon_loops ARM64_BUILD/libconvlet.so")
    code = functions(sys.argv[1])
    print_header("Loop", "Multiply", "Sums", "Spills", "Loads each", "Per cycle", "")
    results = []
    for loop in LOOPS:
        bodies = (hottest_loop(c, loop.instruction) for name, c in code if name == loop.function)
        fitting = (body for body in bodies if any(t.startswith(loop.instruction) for t in body))
        results.append(check_loop(loop, next(fitting, [])))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
