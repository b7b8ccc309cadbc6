"""Freezes the live headers for a release: `PYTHONPATH=tests python3 tests/abi/freeze.py 1.1`.

It copies them to tests/abi/VERSION, beside the plugins that are already there, and writes their
pins and the folder's checksums.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support.abi import CHECKSUMS, LIVE, Declarations, list_checksums, read_headers

OPENING = """\
/* What plugins that were built for ABI {version} rely on. It must compile against every later
 * release's headers. tests/abi/freeze.py wrote it.
 */
{includes}
#define IS(value, ...) __builtin_types_compatible_p(__typeof__(value), __VA_ARGS__)
#define MEMBER(type, field) (((struct type *)0)->field)

#define FIELD(type, field, offset, bytes, ...) \\
    _Static_assert(offsetof(struct type, field) == (offset) && \\
                   sizeof MEMBER(type, field) == (bytes) && \\
                   IS(MEMBER(type, field), __VA_ARGS__), #type "." #field)
#define CONSTANT(name, value) _Static_assert((name) == (value), #name)
#define AT_LEAST(name, value) _Static_assert((name) >= (value), #name)
#define ID(name, text) _Static_assert(__builtin_strcmp(name, text) == 0, #name)

CONSTANT(TENON_MASK_WORDS(32), 1);
CONSTANT(TENON_MASK_WORDS(33), 2);
CONSTANT(TENON_SIZE(struct tenon_value, width), 8);
CONSTANT(IS(tenon_plugin_entry,
            const struct tenon_plugin *(const struct tenon_host *, struct tenon_error *)), 1);
"""


def list_pins(headers: Declarations) -> list[tuple[str, list[str]]]:
    """Each is a format for printf, and the expressions whose values go in it."""
    pins: list[tuple[str, list[str]]] = []

    for macro, (struct, _) in headers.sizes.items():
        pins.append((f"\\nAT_LEAST({macro}, %zu);", [macro]))
        for field, spelling in headers.structs[struct].items():
            place = [
                f"offsetof(struct {struct}, {field})",
                f"sizeof ((struct {struct} *)0)->{field}",
            ]
            pins.append((f"FIELD({struct}, {field}, %zu, %zu, {spelling});", place))

    pins.append(("", []))
    for name in headers.constants:
        pins.append(
            (f"{'AT_LEAST' if name == 'TENON_ABI_MINOR' else 'CONSTANT'}({name}, %zu);", [name])
        )

    pins.append(("", []))
    return pins + [(f'ID({name}, \\"{text}\\");', []) for name, text in headers.ids.items()]


def write_pins(folder: Path) -> None:
    """The compiler gives the numbers."""
    includes = "".join(f"#include <tenon/{h.name}>\n" for h in sorted(folder.glob("tenon/*.h")))
    calls = "".join(
        f'printf("{line}\\n"{"".join(f", (size_t)({value})" for value in values)});\n'
        for line, values in list_pins(read_headers(folder))
    )
    source = f"#include <stdio.h>\n{includes}int main(void) {{\n{calls}}}\n"

    with tempfile.TemporaryDirectory() as scratch:
        command = ["cc", f"-I{folder}", "-xc", "-", "-o", f"{scratch}/probe"]
        subprocess.run(command, input=source, text=True, check=True)
        pins = subprocess.check_output([f"{scratch}/probe"], text=True)
    (folder / "pins.c").write_text(OPENING.format(version=folder.name, includes=includes) + pins)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)

    folder = Path(__file__).resolve().parent / sys.argv[1]
    if (folder / CHECKSUMS).exists():
        sys.exit(f"{folder} is frozen already")

    shutil.copytree(LIVE / "tenon", folder / "tenon", dirs_exist_ok=True)
    write_pins(folder)
    (folder / CHECKSUMS).write_text(list_checksums(folder))


if __name__ == "__main__":
    main()
