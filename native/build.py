"""Compiles the kernels into the package: python native/build.py [FLAG...]

The library uses nothing of Python's, so one build serves every version. It needs GCC or Clang, and
where neither works it takes the Clang in the ziglang package.
"""

import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
LIBRARY = HERE.parent / "src" / "leastwise" / "kernels" / "kernels.bin"
ZIG = [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
# No fast-math: it would break the tests for NaN.
FLAGS = ["-std=c11", "-O3", "-ffp-contract=fast", "-fno-math-errno"]
FLAGS += ["-fvisibility=hidden", "-g0", "-Wall", "-Wextra"]
AVX2 = ["-mavx2", "-mfma"]
VARIANTS = {
    "baseline": [],
    "avx2": AVX2,
    "avx512": [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl"],
}
ZIG_PROCESSORS = {"avx2": ["-mcpu=x86_64_v3"], "avx512": ["-mcpu=x86_64_v4"]}


def system_compiler():
    """The command of one that can compile the kernels, or None."""
    if os.name == "nt":  # its own compiler has no portable vectors
        return None
    command = shlex.split(os.environ.get("CC", "cc"))
    try:
        probe = [*command, "-DVARIANT=baseline", "-fsyntax-only", str(HERE / "levels.c")]
        return command if subprocess.run(probe, capture_output=True).returncode == 0 else None
    except OSError:
        return None


def build(extra=(), library=LIBRARY, compiler=None, machine=None):
    """Each kernel once for every instruction set that the machine's kind has."""
    compiler = compiler or system_compiler() or ZIG
    is_x86 = (machine or platform.machine()).lower() in ("x86_64", "amd64")
    jobs = [("processor", "baseline")]
    jobs += [
        (name, variant)
        for name in ("cells", "dense", "exact", "levels", "sparse")
        for variant in (VARIANTS if is_x86 else ["baseline"])
    ]
    with tempfile.TemporaryDirectory() as folder:
        objects = []
        for name, variant in jobs:
            own = ZIG_PROCESSORS.get(variant, []) if "ziglang" in compiler else VARIANTS[variant]
            objects.append(str(Path(folder, f"{name}-{variant}.o")))
            source = [f"-DVARIANT={variant}", "-c", str(HERE / f"{name}.c"), "-o", objects[-1]]
            subprocess.run([*compiler, *FLAGS, "-fPIC", *own, *extra, *source], check=True)
        linked = Path(folder, "kernels.dll" if os.name == "nt" else "kernels.so")
        subprocess.run([*compiler, "-shared", *extra, *objects, "-o", str(linked)], check=True)
        # A process that has the old library mapped must keep it.
        library.unlink(missing_ok=True)
        library.write_bytes(linked.read_bytes())


if __name__ == "__main__":
    build(sys.argv[1:])
