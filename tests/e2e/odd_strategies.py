"""Copies of tests/abi/odd_processor.c, odd_grammar.c and odd_drafter.c."""

import shutil

KINDS = ["processor", "grammar", "drafter"]


def add_odd(tenon, folder, kind, variant="sound"):
    """The variant picks how it meets the host. The plugin's name is the file's stem."""
    folder.chmod(0o755)
    path = folder / f"{kind}_{variant}.so"
    shutil.copyfile(tenon.parent / f"test-plugins/odd/odd_{kind}.so", path)
    path.chmod(0o644)
    return path
