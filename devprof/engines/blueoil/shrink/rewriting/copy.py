"""Writes a whole copy of a project with some files changed, and the patch that makes the same changes."""

import difflib
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from devprof.base.files import write_atomically
from devprof.engines.blueoil.project.files import all_files

# Old Makefiles would link a stale object, whatever has changed in its headers.
_BUILT = re.compile(r"\.(o|d|elf|pyc)$|(^|/)lib(dlk)?_\w+\.(a|so)$")
_NO_LINE_END = b"\n\\ No newline at end of file\n"


def write_copy(original: Path, copy: Path, changed: Mapping[str, bytes]) -> None:
    """Writes a copy of a project with the `changed` files, in place of any earlier copy there.

    Links become files, so that no change can reach the original.
    """
    shutil.rmtree(copy, ignore_errors=True)
    for name, path in all_files(original):
        if name in changed or _BUILT.search(name):
            continue
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy / name)
        if path.stat().st_mode & 0o100:
            (copy / name).chmod((copy / name).stat().st_mode | 0o111)
    for name, content in changed.items():
        write_atomically(copy / name, content)


def _lines(content: bytes) -> list[bytes]:
    """Splits a file into lines as `patch` counts them: a carriage return alone ends none."""
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def patch_for(original: Path, changed: Mapping[str, bytes]) -> bytes:
    """Returns the changes as a patch, for `patch -p1` or `git apply` in the project's folder."""
    parts = []
    for name, content in sorted(changed.items()):
        old_name, old = b"/dev/null", b""
        if (original / name).is_file():
            old_name, old = f"a/{name}".encode(), (original / name).read_bytes()
        new_name = f"b/{name}".encode()
        for line in difflib.diff_bytes(difflib.unified_diff, _lines(old), _lines(content), old_name, new_name):
            parts.append(line if line.endswith(b"\n") else line + _NO_LINE_END)
    return b"".join(parts)
