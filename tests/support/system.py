"""Programs of the system that the interop tests need."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def need_packages(*names: str) -> None:
    """Installs those of these Debian packages that are missing."""
    script = 'source "$0" && install_missing "$@"'
    subprocess.run(["bash", "-ec", script, ROOT / "contrib" / "common.sh", *names], check=True)
