"""Writes the check by which a copy's build stops once the code that its plan rests on has changed."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from devprof.build.recipe import Variant
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.reader.makefile import NAMES, dry_run
from devprof.engines.blueoil.reader.shrunk_copy import CHECKED, CHECKER, MAKEFILE_LINES, SUMS
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink
from devprof.errors import BuildError

# `_code` and `checksum` do what the checker does, pattern for pattern.
_CPP_COMMENT = re.compile(rb"""("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)')|//[^\n]*|/\*.*?\*/""", re.DOTALL)
_MAKE_COMMENT = re.compile(rb"()#[^\n]*")


def _code(content: bytes, comment: re.Pattern[bytes]) -> bytes:
    """Returns a file without its comments, and with a mark at the end of each directive."""
    text = re.sub(rb"\r\n?", b"\n", content + b"\n").replace(b"\\\n", b"")
    return re.sub(rb"#[^\n]*", rb"\g<0>#", comment.sub(rb"\1", text))


def checksum(name: str, content: bytes, makefile: bytes) -> int:
    """Returns the checksum of a file's code, and of whether the Makefile names it, so that no other takes its place."""
    total = int(name[max(0, name.find("/")) :].encode() in _code(makefile, _MAKE_COMMENT))
    for letter in reversed(re.sub(rb"[^!-~]", b"", _code(content, _CPP_COMMENT))):
        total = (total * 131 + letter) % (2**31 - 1)
    return total


def check_files(root: Path, watched: Iterable[str], changed: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns the Makefile, the checker and the checksums of the `watched` files, as they are once `changed`."""
    makefile_name = next(name for name in NAMES if (root / name).is_file())
    makefile = (root / makefile_name).read_bytes()
    makefile += (b"" if makefile.endswith(b"\n") else b"\n") + MAKEFILE_LINES.encode()
    lines = []
    for name in sorted(watched):
        content = changed[name] if name in changed else (root / name).read_bytes()
        lines.append(f"{checksum(name, content, makefile)} {name}\n")
    checker = Path(__file__).with_name(CHECKER).read_text().replace('"Makefile"', f'"{makefile_name}"')
    return {makefile_name: makefile, CHECKER: checker.encode(), SUMS: "".join(lines).encode()}


def require_the_check(copy: BlueoilProject, variant: Variant) -> None:
    """Raises CannotShrink unless a copy's Makefile runs its check, and tells every file that it compiles of that."""
    try:
        compilations = dry_run(copy.root, copy.files(), variant).compilations
    except BuildError as error:
        raise CannotShrink(f"The copy's Makefile could not check its sources, which needs awk: {error}") from None
    for compilation in compilations:
        if CHECKED not in compilation.macros and compilation.source.endswith((".cpp", ".cc", ".cxx")):
            raise CannotShrink(
                f"The Makefile compiles {compilation.source} without $(CXXFLAGS), by which a copy switches its arena "
                "on. Add $(CXXFLAGS) to that rule."
            )
