"""Writes the check by which a copy's build stops once the code that its plan rests on has changed."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from devprof.build.recipe import Variant
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.project.files import source_files
from devprof.engines.blueoil.reader.makefile import NAMES, dry_run
from devprof.engines.blueoil.reader.shrunk_copy import CHECKED, CHECKER, MAKEFILE_LINES, SUMS
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink
from devprof.engines.blueoil.shrink.rewriting.dependencies import SOURCE
from devprof.errors import BuildError

# The functions here do what the checker does, pattern for pattern.
_CPP_COMMENT = re.compile(rb"""("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)')|//[^\n]*|/\*.*?\*/""", re.DOTALL)
_SHAPE = re.compile(rb"_shape[][0-9 ]*=")
_MAKE_COMMENT = re.compile(rb"()#[^\n]*")


def _code(content: bytes, comment: re.Pattern[bytes]) -> bytes:
    """Returns a file without its comments, and with a mark at the end of each directive."""
    text = re.sub(rb"\r\n?", b"\n", content + b"\n").replace(b"\\\n", b"")
    return re.sub(rb"#[^\n]*", rb"\g<0>#", comment.sub(rb"\1", text))


def _sum(text: bytes, total: int = 0) -> int:
    for letter in reversed(re.sub(rb"[^!-~]", b"", text)):
        total = (total * 131 + letter) % (2**31 - 1)
    return total


def checksum(name: str, content: bytes, makefile: bytes) -> int:
    """Returns the checksum of a file's code, and of whether the Makefile names it, so that no other takes its place."""
    is_named = name[max(0, name.find("/")) :].encode() in _code(makefile, _MAKE_COMMENT)
    return _sum(_code(content, _CPP_COMMENT), int(is_named))


def _rivals(others: Mapping[str, bytes], watched: Collection[str], names: str) -> Iterator[str]:
    """Yields the files that could hide a watched header, or replace one of the functions.

    The checker stops at any such file that is not listed, so those that are there already are watched too.
    """
    headers = {posixpath.basename(name) for name in watched if not re.search(r"\.c(c|pp|xx)?$", name)}
    definition = rf"[\w>*&:][ \t\n*&:]+({names})[ \t\n]*(<[^;{{}}]*>)?[ \t\n]*\([^;{{}}]*\)[ \t\na-z]*\{{"
    replaces = re.compile(rf"{definition}|define[ \t]+({names})[ \t(]".encode())
    for name, content in others.items():
        mentions = any(word.encode() in content for word in names.split("|"))
        if posixpath.basename(name) in headers or (mentions and replaces.search(_code(content, _CPP_COMMENT))):
            yield name


def _shapes(files: Mapping[str, bytes]) -> int:
    """Returns a checksum of the shapes that the weights' files declare. Their values may change."""
    total = 0
    for content in (content for name, content in files.items() if name.startswith("src/inputs/")):
        in_shape = False
        for line in content.split(b"\n"):
            if in_shape := in_shape or _SHAPE.search(line) is not None:
                total += _sum(line)
                in_shape = b";" not in line
    return total


def check_files(
    root: Path, watched: Collection[str], changed: Mapping[str, bytes], functions: Iterable[str] = ()
) -> dict[str, bytes]:
    """Returns the Makefile, the checker and the checksums of the `watched` files, as they are once `changed`.

    No new file may define one of the `functions`, or make the private members public by a macro.
    """
    makefile_name = next(name for name in NAMES if (root / name).is_file())
    makefile = (root / makefile_name).read_bytes()
    makefile += (b"" if makefile.endswith(b"\n") else b"\n") + MAKEFILE_LINES.encode()

    def content(name: str) -> bytes:
        return changed[name] if name in changed else (root / name).read_bytes()

    names = "|".join(sorted({*functions, "private"}))
    sources = (name for name in source_files(root) if SOURCE.search(name) and "/." not in f"/{name}")
    others = {name: content(name) for name in sources if name not in watched}
    listed = {*watched, *_rivals(others, watched, names)}
    lines = [f"{checksum(name, content(name), makefile)} {name}\n" for name in sorted(listed)]
    shapes = _shapes({name: text for name, text in others.items() if name not in listed})
    lines.append(f"shapes {shapes} functions {names}\n")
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
