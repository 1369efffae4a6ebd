"""Tells the files that a project's own build makes from those that only look like them, such as a vendor's library."""

import contextlib
import itertools
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key

_MAY_BE_BUILT = re.compile(r"\.(o|obj|d|gch|elf|a|so)$")
_MAKEFILE = re.compile(r"(?i)makefile$|\.mk$")
_ARCHITECTURES = ("x86_avx", "x86", "arm", "aarch64")
_TYPES = ("executable", "static", "dynamic")
_FOLDER = re.compile(r"make\[\d+\]: (Entering|Leaving) directory '(.*)'")
_OUTPUT = re.compile(r"""\s(?:-o|-MF|>)\s*["']?([^\s"';&|]+)|(?:^|[\s/-])ar\s+(?:-?[a-zA-Z]+\s+)+(\S+\.a)\b""")
_COMPILED = re.compile(r"(\w[\w.+-]*)\.(?:c|cc|cpp|cxx|S)(?!\S)")


def _builds(makefiles: str) -> Iterator[list[str]]:
    """Yields make's arguments for each product. Older Makefiles have a goal for each, and newer ones variables."""
    if re.search(r"\$[({]ARCH[)}]", makefiles):
        for fpga, arch, kind in itertools.product(("disable", "enable"), _ARCHITECTURES, _TYPES):
            if fpga == "disable" or ("USE_FPGA" in makefiles and not arch.startswith("x86")):
                yield ["build", f"ARCH={arch}", f"TYPE={kind}", f"USE_FPGA={fpga}"]
    else:
        yield [f"{kind}_{arch}" for kind in ("lm", "ar", "lib") for arch in (*_ARCHITECTURES, "fpga")]
    yield []


def _outputs(printed: str, scratch: str) -> Iterator[str]:
    """Yields the files that the commands of a dry run would write, by their path from the project's folder."""
    folders = [scratch]
    for line in printed.replace("\\\n", " ").splitlines():
        if moved := _FOLDER.match(line):
            folders = [*folders, moved[2]] if moved[1] == "Entering" else folders[:-1] or [scratch]
            continue
        names = [output or archive for output, archive in _OUTPUT.findall(line)]
        if not names and " -c " in line:
            names = [stem + ".o" for stem in _COMPILED.findall(line)]
        if re.search(r"\s-M?MD\b", line):
            names += [os.path.splitext(name)[0] + ".d" for name in names]
        yield from (os.path.relpath(os.path.join(folders[-1], name), scratch) for name in names)


def _ask_make(files: Mapping[str, Path], suspects: set[str], makefiles: str) -> set[str]:
    """Returns the files that make would write, until all `suspects` are among them.

    It runs among links to the files, where each suspect is an empty file that is older than any source.
    """
    from devprof.base.tools import find_make, make_environment, run_tool  # a cached estimate runs no tool

    made: set[str] = set()
    with tempfile.TemporaryDirectory(prefix="devprof-") as temporary:
        scratch = os.path.realpath(temporary)
        for name, path in files.items():
            stand_in = Path(scratch, name)
            stand_in.parent.mkdir(parents=True, exist_ok=True)
            if name in suspects:
                stand_in.touch()
                os.utime(stand_in, (0, 0))
            else:
                stand_in.symlink_to(path.absolute())
        for arguments in _builds(makefiles):
            command = [find_make(), "--dry-run", "--keep-going", *arguments]
            done = run_tool(command, cwd=Path(scratch), env=make_environment(os.environ), seconds=60)
            made.update(_outputs(done.stdout, scratch))
            if suspects <= made:
                break
    return made & files.keys()


def built_files(files: Mapping[str, Path]) -> set[str]:
    """Returns the names of those files of a project that its Makefile makes, for any architecture and product.

    Make is asked only if some file looks like a product, and once for each Makefile and list of names.
    """
    suspects = set(filter(_MAY_BE_BUILT.search, files))
    if not suspects:
        return set()
    makefiles = "\n".join(path.read_text("latin-1") for name, path in files.items() if _MAKEFILE.search(name))
    cached = cache_dir() / "readings" / cache_key(Path(__file__).read_bytes(), makefiles, list(files))
    with contextlib.suppress(OSError, ValueError):
        return set(json.loads(cached.read_bytes()))
    built = _ask_make(files, suspects, makefiles)
    with contextlib.suppress(OSError):
        write_atomically(cached, json.dumps(sorted(built)).encode())
    return built
