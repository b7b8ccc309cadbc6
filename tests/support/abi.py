"""What the ABI's headers declare, and the folders in which released files are frozen."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from support.system import ROOT

LIVE = ROOT / "core/include"
CHECKSUMS = "SHA256SUMS"


@dataclass
class Declarations:
    structs: dict[str, dict[str, str]]  # each field's type, in order
    constants: list[str]  # of enums, and macros that stand for a number
    sizes: dict[str, tuple[str, str]]  # the struct and the field that each TENON_*_SIZE names
    ids: dict[str, str]
    code: str  # with no comments


def split_field(declaration: str) -> tuple[str, str]:
    """Its name, and its type as a cast would spell it."""
    name = re.search(r"(?<=\(\*)\w+(?=\)\()|\w+(?=(\[\d+\])?$)", declaration)
    if not name:
        raise ValueError(f"cannot read the field {declaration}")
    return name[0], (declaration[: name.start()] + declaration[name.end() :]).strip()


def read_headers(include: Path) -> Declarations:
    text = "".join(path.read_text() for path in sorted(include.glob("tenon/*.h")))
    code = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    structs = {
        name: dict(split_field(" ".join(field.split())) for field in body.split(";")[:-1])
        for name, body in re.findall(r"struct (\w+) \{(.*?)\};", code, re.DOTALL)
    }
    sizes = re.findall(r"#define (\w+) TENON_SIZE\(struct (\w+), (\w+)\)", code)

    return Declarations(
        structs=structs,
        constants=re.findall(r"^(?: +|#define )(TENON_\w+) (?:= |\d|UINT)", code, re.MULTILINE),
        sizes={macro: (struct, field) for macro, struct, field in sizes},
        ids=dict(re.findall(r'#define (\w+) "(.*)"', code)),
        code=code,
    )


def list_checksums(folder: Path) -> str:
    """As sha256sum prints them, and without what a build in the source tree leaves there."""
    left_out = (CHECKSUMS, "*.o", ".dirstamp", ".deps/*")
    files = sorted(
        path for path in folder.rglob("*") if path.is_file() and not any(map(path.match, left_out))
    )
    return "".join(
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(folder)}\n"
        for path in files
    )
