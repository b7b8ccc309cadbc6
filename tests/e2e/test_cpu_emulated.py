"""Under qemu-user, other processors choose the right kernels, and get this machine's bits."""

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
SOURCES = [
    "tests/unit/cpu/agree.c",
    *(f"backends/cpu/{name}.c" for name in ["kernels/portable", "head", "sets", "types"]),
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
    command = [compiler, *FLAGS, f"-I{ROOT}/core/include", f"-I{ROOT}/backends"]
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


def test_a_processor_without_avx512_falls_back_to_avx2(agree):
    emulated = digests(program("qemu-x86_64", "qemu-user"), "-cpu", "Haswell", agree)
    assert emulated == dict.fromkeys(["avx2", "portable"], digests(agree)["portable"])
