"""What the vendors' compilers made of the kernels, and what becomes of them with no card."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.daemon import Daemon

ROOT = Path(__file__).resolve().parents[2]
HAS_CARD = Path("/dev/nvidiactl").exists() or Path("/dev/kfd").exists()
PRODUCTS = ("linear_slices", "linear_tiles", "attend_pages")
N_PRODUCTS = 15 * 3 + 2  # three for each layout of weights, and two widths of attention


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def built(tenon, vendor):
    library = tenon.parent / "tenon-plugins" / f"{vendor}.so"
    if not library.exists():
        pytest.skip(f"this build has no {vendor} backend")
    return library


def kept(tenon, vendor, pattern):
    """A file that the compiler left beside the object."""
    built(tenon, vendor)
    files = sorted((tenon.parent / "backends" / vendor / "kept").glob(pattern))
    if not files:
        pytest.skip(f"this build's targets leave no {pattern}")
    return files[0].read_text()


def plain_name(signature):
    """Such as each_row<3u>."""
    return re.sub(r"^void |\(\w+_args.*", "", signature)


def by_kernel(text, opening):
    """Cuts a listing at each kernel. The pattern's group is its mangled name."""
    _, *parts = re.split(opening, text, flags=re.MULTILINE)
    names = output_of("c++filt", input="\n".join(parts[::2])).splitlines()
    return dict(zip(map(plain_name, names), parts[1::2], strict=True))


@pytest.fixture(scope="module")
def emulated(tenon):
    return tenon.parent / "test-plugins" / "gpu" / "emulated.so"


@pytest.fixture(scope="module")
def kernels(emulated):
    """Every instance of every kernel in the sources, by its address in the emulated library."""
    sources = "".join(path.read_text() for path in (ROOT / "backends/gpu/kernels").iterdir())
    names = set(re.findall(r"KERNEL\(.*?\)\s+(\w+)\(", sources))
    symbols = re.findall(r"^(\w+) t (.*_args const&\))$", output_of("nm", "-C", emulated), re.M)
    found = {int(address, 16): plain_name(signature) for address, signature in symbols}
    found = {address: name for address, name in found.items() if name.split("<")[0] in names}

    assert {name.split("<")[0] for name in found.values()} == names
    return found


def test_the_suite_runs_every_kernel(tenon, emulated, kernels):
    addresses = set()

    # Products of many rows have other tiles where there are no tensor cores.
    for words, only in (("trace", ""), ("trace shuffles", "many rows")):
        command = [tenon, "plugins", "verify", emulated, "--only", only]
        env = os.environ | {"TENON_EMULATE": words}
        output = output_of(*command, env=env, stderr=subprocess.STDOUT)

        assert "0 failed, 0 skipped" in output
        addresses |= {int(word, 16) for word in re.findall(r"^kernel at (\w+)$", output, re.M)}

    assert [name for address, name in kernels.items() if address not in addresses] == []
    assert addresses == kernels.keys()


def test_no_kernel_spills_on_sm_90(tenon, kernels):
    report = kept(tenon, "cuda", "report")
    if "sm_90" not in report:
        pytest.skip("this build is not for sm_90")

    compiled = by_kernel(report, r"entry function '(\w+)' for 'sm_90'")
    spills = {
        name: re.search(r"(\d+) bytes spill stores", text)[1] for name, text in compiled.items()
    }
    assert {name: n_bytes for name, n_bytes in spills.items() if n_bytes != "0"} == {}

    # The others are the smaller tiles, for a card with no tensor cores.
    others = set(kernels.values()) - compiled.keys()
    assert compiled.keys() <= set(kernels.values())
    assert all(re.fullmatch(r"linear_tiles<.*, 4>", name) for name in others)


def test_the_ptx_has_tensor_cores_wide_loads_and_no_float_atomics(tenon):
    ptx = kept(tenon, "cuda", "*compute_90.ptx")
    products = {
        name: code
        for name, code in by_kernel(ptx, r"\.entry (\w+)").items()
        if name.startswith(PRODUCTS)
    }

    assert len(products) == N_PRODUCTS
    for name, code in products.items():
        # A lane's share of a plane of 2-bit codes is only two words.
        n_words = 2 if re.search(r"Share<[23]u", name) else 4

        assert "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32" in code, name
        assert re.search(rf"ld\.global\S*\.v{n_words}\.[ub]32", code), name
        assert ("cp.async.cg" in code) == name.startswith("linear_tiles"), name
    assert not re.search(r"\s(atom|red)\.\S*\.f(16|32|64)", ptx)


@pytest.mark.parametrize("target", ["gfx90a", "gfx1030"])
def test_the_amd_code_has_dot_products(tenon, kernels, target):
    compiled = by_kernel(kept(tenon, "hip", f"*-{target}.s"), r"^(_Z\w+):")
    products = {name: code for name, code in compiled.items() if name.startswith(PRODUCTS)}

    assert len(products) == N_PRODUCTS
    assert products.keys() <= set(kernels.values())
    for name, code in products.items():
        assert re.search(r"v_dot2c?_f32_f16", code), name


def test_tenon_links_no_vendors_library(tenon):
    assert not re.search(r"cuda|cublas|hip|hsa|rocm", output_of("ldd", tenon))
    assert "stdc++" not in output_of("readelf", "-d", tenon)  # ZeroMQ brings it for itself
    assert not re.search(r" _*(cuda|hip)[A-Z]", output_of("nm", tenon))


@pytest.mark.parametrize("vendor", ["cuda", "hip"])
def test_a_gpu_backend_exports_one_symbol(tenon, vendor):
    symbols = output_of("nm", "-D", "--defined-only", built(tenon, vendor)).splitlines()
    assert [line.split()[-1] for line in symbols] == ["tenon_plugin_entry"]


@pytest.mark.skipif(HAS_CARD, reason="this machine has a GPU")
@pytest.mark.parametrize("vendor", ["cuda", "hip"])
def test_with_no_card_auto_serves_on_the_cpu_and_the_name_fails(tenon, cli, small_model, vendor):
    library = str(built(tenon, vendor))
    reason = rf"no GPU can be used: \w.* \({vendor} error [1-9]\d*\)"

    (entry,) = (e for e in json.loads(cli("plugins", "--json").stdout) if e["path"] == library)
    assert (entry["status"], entry["reason"]) == ("unavailable", "missing_device")
    assert re.search(reason, entry["message"])

    with Daemon(tenon, small_model, log_format="json") as daemon:
        assert daemon.complete(prompt="a", max_tokens=2, ignore_eos=True)["choices"]
        assert any(re.search(reason, event.get("message", "")) for event in daemon.events)
        assert [
            e["device"][:3] for e in daemon.events if e["kind"] == "backend_device_selected"
        ] == ["CPU"]

    done = cli("serve", small_model, "--listen", "127.0.0.1:0", "--set", f"backend={vendor}")
    assert done.returncode == 1
    assert re.search(reason, done.stderr.decode())


def test_one_installed_binary_serves_through_two_backends(tenon, emulated, small_model, tmp_path):
    for folder in ("bin", "lib/tenon"):
        (tmp_path / folder).mkdir(mode=0o755, parents=True)
    installed = Path(shutil.copy(tenon, tmp_path / "bin"))
    for library in (emulated, *(tenon.parent / "tenon-plugins").glob("*.so")):
        shutil.copy(library, tmp_path / "lib/tenon")

    texts = []
    for backend, device in (("cpu", "CPU"), ("emulated", "GPU")):
        config = tmp_path / "tenon.yaml"
        config.write_text(
            "log_format: json\n"
            f"models: [{{source: {small_model}, quantize: none, backend: {backend}}}]\n"
        )
        with Daemon(installed, "-c", config) as daemon:
            reply = daemon.complete(prompt="Once", max_tokens=8, temperature=0, ignore_eos=True)
            (chosen,) = (e for e in daemon.events if e["kind"] == "backend_device_selected")

        assert chosen["device"].startswith(device)
        texts.append(reply["choices"][0]["text"])
    assert texts[0] == texts[1] != ""


def test_the_check_for_cards_runs_to_its_table_in_the_emulator(tenon):
    output = output_of(tenon.parent / "tests/gpu/check_emulated", "--tiny", "--only", "in flight")

    assert "ok      batches in flight end in order\nall checks passed\n" in output

    rows = re.findall(r"^(\w+) +(\w+) +[\d.]+ +[\d.]+ +\d+ +-$", output, re.M)
    assert [model for model, _ in rows] == ["dense"] * 14 + ["hybrid"] * 2 + ["experts"] * 2
    assert [name for _, name in rows[-4:]] == ["F16", "Q4_K"] * 2


@pytest.mark.interop
@pytest.mark.parametrize("vendor", ["cuda", "hip"])
def test_the_check_for_cards_builds_from_the_sources_alone(tenon, vendor):
    built(tenon, vendor)
    done = subprocess.run(
        [ROOT / "contrib/check-gpu", vendor, "--no-speed"], capture_output=True, text=True
    )

    verdict = "all checks passed" if HAS_CARD else "FAILED  the device opens: no GPU can be used"
    assert verdict in done.stdout, done.stderr
