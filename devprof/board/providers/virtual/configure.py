"""Does the part of unpacked packages' own scripts that programs most depend on. The scripts never run on the host."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from devprof.base.tools import find_tool, run_tool
from devprof.errors import BuildError
from devprof.target.arch import abi_of_file

_INSTALL = re.compile(r"update-alternatives\b.*?--install +(/\S+) +\S+ +(/\S+) +(-?\d+)(.*)")
_FOLLOWER = re.compile(r"--slave +(/\S+) +\S+ +(/\S+)")


def alternative_links(scripts: Iterable[str]) -> dict[str, str]:
    """Returns the target of each link that these scripts spell out. Of several, the highest priority wins."""
    offers = []
    for script in scripts:
        for link, target, priority, rest in _INSTALL.findall(re.sub(r"""\\\n|["'\t]""", " ", script)):
            offers.append((int(priority), [(link, target), *_FOLLOWER.findall(rest)]))
    return {link: target for _, links in sorted(offers) for link, target in links if "$" not in link + target}


def compile_python(root: Path) -> None:
    """Compiles the modules of any Python in `root`, with that Python under qemu-user.

    Otherwise a program would compile what it imports, which takes memory that it does not take on a real board.
    """
    for python in sorted(root.glob("usr/bin/python3.*[0-9]")):
        abi = abi_of_file(python)
        if abi is None or abi.isa is None:
            continue
        folders = [root / "usr/lib" / python.name, *root.glob("usr/lib/python3")]
        if not (root / "lib").exists():
            (root / "lib").symlink_to("usr/lib")  # where programs look for their loader
        # Files have other times on the board.
        options = ["-qq", "--invalidation-mode=unchecked-hash", "-x", "/dist-packages/.*/tests/", f"-s{root}", "-p/"]
        emulator = [str(find_tool(f"qemu-{abi.isa.qemu}", "qemu-user")), "-L", str(root)]
        done = run_tool(
            [*emulator, python, "-S", "-B", "-Wignore", "-m", "compileall", *options, *folders],
            seconds=3600,
            cwd=root / "usr/bin",
            env={"PATH": os.defpath, "PYTHONHOME": str(root / "usr"), "PYTHONHASHSEED": "0"},
        )
        # Its status is no guide, since a package may hold a file that is not meant to compile.
        if done.returncode and (done.stdout or done.returncode != 1):
            raise BuildError(
                f"Cannot compile the virtual board's Python modules: {done.stdout.strip()[-200:]}",
                "Check that qemu-user works, and the free disk space.",
            )
