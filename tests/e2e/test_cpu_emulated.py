"""Under qemu-user and SIMDe, other processors choose the right kernels and get the same bits."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.interop,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates from x86-64"),
]

ROOT = Path(__file__).resolve().parents[2]
FLAGS = ["-std=c11", "-O2", "-ffp-contract=off", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE"]
INCLUDES = [f"-I{ROOT}/core/include", f"-I{ROOT}/backends"]
SOURCES = [
    "tests/unit/cpu/agree.c",
    *(f"backends/cpu/{name}.c" for name in ["kernels/portable", "head", "pack", "sets", "types"]),
]


def program(name, package):
    return shutil.which(name) or pytest.skip(f"{name} is missing: install {package}")


def digests(*command):
    """By the name of each set of kernels that ran."""
    return dict(line.split() for line in subprocess.check_output(command, text=True).splitlines())


@pytest.fixture(scope="module")
def agree(tenon):
    return tenon.parent / "tests/unit/cpu_agree"  # `make check` builds it


@pytest.fixture(scope="module")
def agree_for_arm(tmp_path_factory):
    compiler = program("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu and libc6-dev-arm64-cross")
    command = [compiler, *FLAGS, *INCLUDES]
    folder = tmp_path_factory.mktemp("arm")
    neon = sorted(ROOT.glob("backends/cpu/kernels/neon*.c"))

    subprocess.run([*command, "-march=armv8.2-a+dotprod", "-c", *neon], cwd=folder, check=True)
    inputs = [*(ROOT / name for name in SOURCES), *folder.glob("*.o")]
    subprocess.run([*command, "-static", *inputs, "-lm", "-o", folder / "agree"], check=True)
    return folder / "agree"


@pytest.mark.parametrize(
    ("cpu", "sets"), [("neoverse-n1", ["neon", "portable"]), ("cortex-a72", ["portable"])]
)
def test_arm_gives_the_bits_of_x86(agree, agree_for_arm, cpu, sets):
    emulated = digests(program("qemu-aarch64", "qemu-user"), "-cpu", cpu, agree_for_arm)
    assert emulated == dict.fromkeys(sets, digests(agree)["portable"])


def test_avx512_gives_the_portable_bits_under_simde(agree, tmp_path):
    native = digests(agree)
    if "avx2" not in native or not Path("/usr/include/simde").is_dir():
        pytest.skip("it needs AVX2 and libsimde-dev")

    # Told that it is not optimizing, the code unrolls nothing, and compiles in seconds.
    command = [program("gcc", "gcc"), *FLAGS, *INCLUDES]
    emulation = ["-mavx2", "-mfma", "-mf16c", "-O1", "-U__OPTIMIZE__", "-Wno-psabi", "-include"]
    avx512 = sorted(ROOT.glob("backends/cpu/kernels/avx512*.c"))
    shim = ROOT / "tests/unit/cpu/emulated_avx512.h"
    subprocess.run([*command, *emulation, shim, "-c", *avx512], cwd=tmp_path, check=True)

    pretence = ["-D__builtin_cpu_supports(feature)=1", "-Dkernels_avx2=kernels_portable"]
    inputs = [*(ROOT / name for name in SOURCES), *tmp_path.glob("*.o")]
    subprocess.run([*command, *pretence, *inputs, "-lm", "-o", tmp_path / "agree"], check=True)
    assert digests(tmp_path / "agree")["avx512"] == native["portable"]


def test_a_processor_without_avx512_falls_back_to_avx2(agree):
    emulated = digests(program("qemu-x86_64", "qemu-user"), "-cpu", "Haswell", agree)
    assert emulated == dict.fromkeys(["avx2", "portable"], digests(agree)["portable"])
