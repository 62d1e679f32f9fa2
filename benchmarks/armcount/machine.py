"""An emulated arm64 machine: Debian's Python, arm64 wheels, and this checkout cross-compiled.

    python -m benchmarks.armcount.machine                    sets it up and compiles
    python -m benchmarks.armcount.machine CPU ARGUMENT ...   then runs its Python

The system and the wheels go to $CONVLET_ARM64_DIR, which several checkouts may share. The default
is build/arm64, where the checkout's own build always stays.

From Debian: qemu-user mmdebstrap gcc-aarch64-linux-gnu libc6-dev-arm64-cross cmake ninja-build.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "arm64"
WORK = Path(os.environ.get("CONVLET_ARM64_DIR") or BUILD).resolve()
SYSROOT, SITE = WORK / "sysroot", WORK / "site"
BLOCKS_PLUGIN, TRAFFIC_PLUGIN = WORK / "blocks.so", WORK / "traffic.so"
LIBRARY = BUILD / "native" / "libconvlet.so"

PACKAGES = (
    *("cffi", "huggingface-hub", "numpy", "onnx", "pillow", "platformdirs", "pyyaml"),
    *("safetensors", "tflite", "tomli-w", "xxhash"),
    *("hypothesis", "opencv-python-headless<5", "pytest"),
    "ml-dtypes==0.5.4",  # 0.7 takes five seconds to import under emulation
)
PEERS = ("ai-edge-litert", "ncnn")


@dataclass(frozen=True)
class Board:
    part: str
    features: str
    l1_kib: int
    l2_kib: int
    l2_sharers: str  # a mask of cores
    l3_kib: int = 0  # for all four cores
    options: str = ""


ARMV8_0 = "fp asimd evtstrm crc32 cpuid"
ARMV8_2 = f"{ARMV8_0} atomics fphp asimdhp asimdrdm lrcpc asimddp"
BOARDS = {
    "cortex-a53": Board("0xd03", ARMV8_0, 32, 512, "f"),  # Raspberry Pi 3
    "cortex-a72": Board("0xd08", ARMV8_0, 32, 1024, "f"),  # Raspberry Pi 4
    "cortex-a76": Board("0xd0b", ARMV8_2, 64, 512, "1", 2048),  # Raspberry Pi 5
    "max": Board("0xd40", f"{ARMV8_2} i8mm", 64, 1024, "1", 32768, ",pauth=off"),  # a recent server
}


def call(*words: object, text: str | None = None, env: dict[str, str] | None = None) -> str:
    """Runs a program with `text` as its input, and returns its output. Exits if it fails."""
    if not shutil.which(str(words[0])):
        sys.exit(f"{words[0]} is not installed. docs/development.md lists what emulation needs.")
    command = [str(word) for word in words]
    done = subprocess.run(command, input=text, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{words[0]} failed:\n{(done.stdout + done.stderr)[-6000:]}")
    return done.stdout


def set_up() -> None:
    """Installs and compiles whatever is missing or out of date."""
    WORK.mkdir(parents=True, exist_ok=True)
    with (WORK / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _extract_system()
        _install_wheels()
        for cpu, board in BOARDS.items():
            _describe(WORK / "boards" / cpu, board)
        for plugin in (BLOCKS_PLUGIN, TRAFFIC_PLUGIN):
            source = Path(__file__).with_name(f"{plugin.stem}.c")
            if not plugin.exists() or plugin.stat().st_mtime < source.stat().st_mtime:
                call("cc", "-O2", "-shared", "-fPIC", source, "-o", plugin)
    _cross_compile()
    _link_package()


def python(cpu: str, *qemu_options: object) -> list[str]:
    """The command that starts Python on that CPU. It needs `environment()`."""
    qemu = ("qemu-aarch64", "-cpu", cpu + BOARDS[cpu].options, "-L", WORK / "boards" / cpu)
    return [str(word) for word in (*qemu, *qemu_options, SYSROOT / "usr/bin/python3.11")]


def environment() -> dict[str, str]:
    host_only = ("OPENBLAS", "PYTHON", "CONVLET_LIBRARY")
    return {name: value for name, value in os.environ.items() if not name.startswith(host_only)} | {
        "PYTHONPATH": f"{BUILD / 'package'}:{SITE}",
        "PYTHONHASHSEED": "0",
        "CONVLET_CACHE_DIR": str(BUILD / "cache"),
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
    }


def _extract_system() -> None:
    if (SYSROOT / "usr/lib/aarch64-linux-gnu/libgomp.so.1").exists():
        return
    mirrors = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Release: bookworm")
    mirror = next(iter(mirrors.split()), "http://deb.debian.org/debian")
    shutil.rmtree(SYSROOT, ignore_errors=True)
    options = ("--variant=extract", "--arch=arm64", "--include=python3,libstdc++6,libgomp1")
    call("mmdebstrap", *options, "bookworm", SYSROOT, f"deb {mirror} bookworm main")


def _install_wheels() -> None:
    stamp, wanted = SITE / "installed", " ".join(PACKAGES + PEERS)
    if stamp.exists() and stamp.read_text() == wanted:
        return
    shutil.rmtree(SITE, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", f"--target={SITE}", "--python-version=3.11"]
    pip += ["--only-binary=:all:", "--platform=manylinux2014_aarch64"]
    pip += [f"--platform=manylinux_2_{minor}_aarch64" for minor in (17, 24, 27, 28)]
    call(*pip, *PACKAGES)
    call(*pip, "--no-deps", *PEERS)
    stamp.write_text(wanted)


def _describe(root: Path, board: Board) -> None:
    """Writes the board's /proc and /sys files under `root`, where qemu looks before the host's.

    LiteRT would crash on the host's own /proc/cpuinfo.
    """
    core = f"Features\t: {board.features}\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
    core += f"CPU variant\t: 0x0\nCPU part\t: {board.part}\nCPU revision\t: 1\n"
    cpus = {"possible": "0-3", "present": "0-3", "online": "0-3", "kernel_max": "3"}
    caches = [
        ("Data", "1", f"{board.l1_kib}K", "1"),
        ("Unified", "2", f"{board.l2_kib}K", board.l2_sharers),
    ]
    if board.l3_kib:
        caches.append(("Unified", "3", f"{board.l3_kib}K", "f"))
    for index, cache in enumerate(caches):
        for name, value in zip(("type", "level", "size", "shared_cpu_map"), cache, strict=True):
            cpus[f"cpu0/cache/index{index}/{name}"] = value
    files = {f"sys/devices/system/cpu/{name}": value for name, value in cpus.items()}
    files["proc/cpuinfo"] = "\n".join(f"processor\t: {n}\n{core}" for n in range(4))
    for name, value in files.items():
        if not (root / name).exists():  # an emulator may be reading it
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{value}\n")
    for name in ("lib", "usr"):
        if not (root / name).is_symlink():
            (root / name).symlink_to(f"../../sysroot/{name}")


def _cross_compile() -> None:
    """CMake takes CMAKE_C_COMPILER_LAUNCHER, such as ccache, from the first run's environment."""
    if not (LIBRARY.parent / "build.ninja").exists():
        target = ("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64")
        compiler = ("-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc", "-DCMAKE_C_FLAGS=-Werror")
        call("cmake", "-S", ROOT / "native", "-B", LIBRARY.parent, "-GNinja", *target, *compiler)
    call("cmake", "--build", LIBRARY.parent, "--", "--quiet")


def _link_package() -> None:
    """Builds a `convlet` package from links to the checkout's sources and the arm64 library."""
    package, binding = BUILD / "package" / "convlet", LIBRARY.with_name("_ffi.py")
    headers = (ROOT / "native" / "include").iterdir()
    if not binding.exists() or binding.stat().st_mtime < max(h.stat().st_mtime for h in headers):
        call(sys.executable, ROOT / "native" / "write_binding.py", binding)
        binding.touch()
    entries = {path.name: path for path in (ROOT / "engine" / "convlet").iterdir()}
    entries |= {path.name: path for path in (LIBRARY, binding, ROOT / "models")}
    package.mkdir(parents=True, exist_ok=True)
    for name, target in entries.items():
        if not (package / name).is_symlink() and name != "__pycache__":
            (package / name).symlink_to(target)
    for link in package.iterdir():
        if not link.exists():
            link.unlink()


if __name__ == "__main__":
    if len(sys.argv) > 1 and sys.argv[1] not in BOARDS:
        sys.exit(f"{__doc__}\nCPU is one of {', '.join(BOARDS)}.")
    set_up()
    if len(sys.argv) > 1:
        command = [*python(sys.argv[1]), *sys.argv[2:]]
        os.execvpe(command[0], command, environment())
