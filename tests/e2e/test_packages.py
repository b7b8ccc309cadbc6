"""The Debian packages, installed in a throwaway overlay of this system with a network of its own.

TENON_PACKAGES names a folder of packages that are built already.
"""

import configparser
import json
import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support.system import ROOT, need_packages

pytestmark = pytest.mark.interop

UNIT = "lib/systemd/system/tenon.service"

# The mounts last as long as the `cat`.
OVERLAY = """
    mount -t tmpfs none "$0"; cd "$0"; mkdir upper work root
    mount -t overlay none -o lowerdir=/,upperdir=upper,workdir=work root
    mount --rbind /dev root/dev; mount --rbind /sys root/sys; mount -t proc none root/proc
    mount -t tmpfs none root/run
    ip link set lo up
    echo ready; cat
"""


class System:
    def __init__(self, pid, top):
        self.root = Path(f"/proc/{pid}/root{top}/root")
        self.enter = ["nsenter", f"--target={pid}", "--mount", "--net", "chroot", top / "root"]
        self.enter += ["env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"]

    def run(self, *command):
        done = subprocess.run([*self.enter, *command], capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def setting(self, name):
        unit = configparser.ConfigParser(strict=False, interpolation=None)
        unit.read_string(self.run("cat", f"/{UNIT}"))
        return unit["Service"][name]


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("only root can make the overlay")
    if folder := os.environ.get("TENON_PACKAGES"):
        return Path(folder)

    folder = tmp_path_factory.mktemp("packages")
    subprocess.run([ROOT / "contrib" / "build-packages", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def system(packages, tmp_path_factory):
    need_packages("systemd", "iproute2", "procps", "strace", "curl", "man-db")
    top = tmp_path_factory.mktemp("system")
    command = ["unshare", "--mount", "--net", "sh", "-ec", OVERLAY, top]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        system = System(holder.pid, top)
        shutil.copytree(packages, system.root / "srv" / "packages")
        system.run("sh", "-c", "dpkg --install /srv/packages/*.deb")
        yield system


def test_systemd_finds_no_fault_in_the_unit_and_rates_it_as_confined(system):
    assert system.run("systemd-analyze", "verify", f"/{UNIT}") == ""
    system.run("systemd-analyze", "security", "--offline=true", "--threshold=20", f"/{UNIT}")


def test_each_gpu_backend_is_a_package_of_its_own(system, packages):
    listed = {plugin["name"] for plugin in json.loads(system.run("tenon", "plugins", "--json"))}
    own = system.run("dpkg", "--listfiles", "tenon")

    assert {"cpu", "lookup", "mtp", "dflash", "grammar"} <= listed
    for vendor in ("cuda", "hip"):
        assert (vendor in listed) == any(packages.glob(f"tenon-{vendor}_*.deb"))
        assert f"{vendor}.so" not in own


def test_a_plugin_builds_from_tenon_dev_and_conforms(system):
    source = "/usr/share/doc/tenon-dev/examples/digits.c"
    system.run(
        "sh", "-c", f"cc -shared -fPIC $(pkg-config --cflags tenon) {source} -o /srv/digits.so"
    )
    system.run("tenon", "plugins", "verify", "/srv/digits.so")


def allowed_system_calls(system):
    def expand(name):
        if not name.startswith("@"):
            return {name}
        members = re.findall(
            r"(?m)^ +([@\w-]+)$", system.run("systemd-analyze", "syscall-filter", name)
        )
        return set().union(*map(expand, members))

    allowed = set()
    for rule in re.findall(r"(?m)^SystemCallFilter=(.*)", system.run("cat", f"/{UNIT}")):
        allowed = allowed - expand(rule[1:]) if rule.startswith("~") else allowed | expand(rule)
    return allowed


def start_as_the_unit_says(system):
    """With what systemd would set up, but for its mounts and filters. Its calls are traced."""
    user = system.setting("User")
    for folder in ("/var/lib/tenon", "/var/cache/tenon"):
        system.run("install", "-d", "-m", "700", "-o", user, folder)

    command = ["setpriv", f"--reuid={user}", f"--regid={system.setting('Group')}", "--init-groups"]
    command += ["--no-new-privs", "--bounding-set=-all", "env", system.setting("Environment")]
    command += ["HF_HUB_OFFLINE=1", "NOTIFY_SOCKET=/run/notify"]
    command += ["strace", "-D", "-f", "-qq", "-o", "/var/lib/tenon/calls"]
    command += shlex.split(system.setting("ExecStart"))
    return subprocess.Popen([*system.enter, *command], stderr=subprocess.PIPE, text=True)


def wait_for_notice(notices, text):
    while select.select([notices], [], [], 120)[0]:
        if text in notices.recv(4096):
            return
    pytest.fail(f"the daemon did not send {text}")


def test_the_service_answers_with_a_real_model_as_its_own_user(system, smollm2):
    repository = smollm2.parents[1]
    shutil.copytree(repository, system.root / "var/cache/tenon/hub" / repository.name)
    system.run("chown", "-R", "tenon", "/var/cache/tenon")
    question = {"role": "user", "content": "What is the capital of France?"}
    body = json.dumps({"model": "chat", "messages": [question], "temperature": 0, "max_tokens": 16})

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        folder = os.open(system.root / "run", os.O_PATH)  # the whole path is too long for a socket
        notices.bind(f"/proc/self/fd/{folder}/notify")
        os.close(folder)
        system.run("chmod", "777", "/run/notify")

        with start_as_the_unit_says(system) as daemon:
            try:
                wait_for_notice(notices, b"READY=1")
                assert any("model_available" in line for line in daemon.stderr)
                reload = system.setting("ExecReload").replace("$MAINPID", str(daemon.pid))
                system.run(*shlex.split(reload))
                wait_for_notice(notices, b"RELOADING=1")

                answer = system.run("curl", "-sS", "-d", body, "127.0.0.1:8420/v1/chat/completions")
                model = json.loads(system.run("tenon", "status", "--json"))["models"][0]
                owners = {Path(f"/proc/{pid}").stat().st_uid for pid in (daemon.pid, model["pid"])}
            finally:
                daemon.send_signal(signal.SIGTERM)
                daemon.communicate(timeout=120)

    assert "Paris" in json.loads(answer)["choices"][0]["message"]["content"]
    assert owners == {int(system.run("id", "-u", "tenon"))} != {0}
    assert {"render", "video"} <= set(system.run("id", "-Gn", "tenon").split())
    assert daemon.returncode == 0

    calls = set(re.findall(r"(?m)^\d+ +(\w+)\(", (system.root / "var/lib/tenon/calls").read_text()))
    assert "memfd_create" in calls and calls <= allowed_system_calls(system)
