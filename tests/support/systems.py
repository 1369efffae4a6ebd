"""A program of known memory, built for one C library or another, and the checks of what devprof makes of it."""

import collections
import os
import re
import shutil
import subprocess
from pathlib import Path

from devprof.base.folders import cache_dir
from devprof.base.locks import locked
from devprof.board.providers.virtual.packages import Archive
from support.programs import KIB, MIB
from support.stacks import measure_stacks, paths_by_size

SOURCE = Path(__file__).parents[1] / "data/known_memory.c"
FRAME_BYTES, NODES_BYTES, STACK_BYTES, MEMFD_BYTES, PIPES_BYTES = 6 * MIB, 2000 * 500, 2 * MIB, 8 * MIB, 4 * MIB
ARM_GCC = "arm-linux-gnueabihf-gcc"

_UCLIBC_SETTINGS = """TARGET_arm=y
CONFIG_ARM_EABI=y
ARCH_WANTS_LITTLE_ENDIAN=y
CROSS_COMPILER_PREFIX="arm-linux-gnueabihf-"
KERNEL_HEADERS="/usr/arm-linux-gnueabihf/include"
UCLIBC_HAS_THREADS_NATIVE=y
RUNTIME_PREFIX="/"
DEVEL_PREFIX="/usr/"
"""


def build(program, *compiler):
    """Compiles the program of known memory, and returns its path."""
    # musl-gcc, unlike a whole toolchain for musl, does not index the unwind tables unless it is asked.
    flags = ["-g", "-O1", "-fno-builtin", "-funwind-tables", "-pthread", "-Wl,--eh-frame-hdr"]
    subprocess.run([*compiler, *flags, SOURCE, "-o", program], check=True)
    return program


def _made_once(name, make):
    folder = cache_dir().parent / "test-systems" / name
    with locked(folder.with_name(f"{name}.lock")):
        if not (folder / "whole").exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            (folder / "whole").touch()
    return folder


def conda_environment(name, *packages):
    """Returns a folder with these packages of conda-forge, which is made once."""

    def make(folder):
        assert shutil.which("micromamba"), f"This test fetches {name} with micromamba. Install that, and try again."
        source = ["--override-channels", "-c", "conda-forge", *packages]
        subprocess.run(["micromamba", "create", "-q", "-y", "-p", folder, *source], check=True, stdout=subprocess.PIPE)

    return _made_once(name, make)


def glibc_sysroot(release):
    """Returns conda-forge's x86-64 sysroot with this glibc, and with the kernel headers of its day."""
    return conda_environment(f"glibc-{release}", f"sysroot_linux-64={release}") / "x86_64-conda-linux-gnu/sysroot"


def python_of(version):
    """Returns conda-forge's interpreter of a version such as 3.9, or 3.14t for the one without a GIL."""
    package = f"python-freethreading={version[:-1]}" if version.endswith("t") else f"python={version}"
    return conda_environment(f"python-{version}", package) / "bin/python3"


def against_sysroot(compiler, root):
    """Returns the command of one of this machine's compilers, which would look among its own libraries first."""
    folders = [folder for pattern in ("lib64", "usr/lib64", "usr/lib/*-linux-*") for folder in root.glob(pattern)]
    return [compiler, f"--sysroot={root}", *(f"-B{folder}" for folder in folders), "-no-pie"]


def uclibc_sysroot():
    """Returns uClibc-ng for ARM, built from Debian's source. As by default, its loader knows no GNU hash table."""

    def make(folder):
        archives = sorted(Path("/usr/src").glob("uClibc-ng-*.tar.*"))
        assert archives, "This test builds Debian's uclibc-source, which scripts/test --all installs."
        source = folder / "source"
        source.mkdir(parents=True)
        subprocess.run(["tar", "xf", archives[-1], "--strip-components=1"], cwd=source, check=True)
        (source / ".config").write_text(_UCLIBC_SETTINGS)
        for goal in (["olddefconfig"], ["install", f"PREFIX={folder}", "UCLIBC_EXTRA_LDFLAGS=-Wl,--hash-style=sysv"]):
            done = subprocess.run(["make", *goal], cwd=source, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-2000:]
        shutil.rmtree(source)

    return _made_once("uclibc", make)


def against_uclibc(root):
    """Returns the command that compiles for uClibc-ng with Debian's cross compiler."""
    own = subprocess.check_output([ARM_GCC, "-print-file-name=include"], text=True).strip()
    headers = [f"-isystem{folder}" for folder in (root / "usr/include", own, "/usr/arm-linux-gnueabihf/include")]
    linking = [f"-B{root}/usr/lib", f"-B{root}/lib", "-no-pie", "-static-libgcc"]
    return [ARM_GCC, f"--sysroot={root}", "-nostdinc", *headers, *linking]


def debian_sysroot(architecture, release, *packages):
    """Returns a folder with Debian's C library and these other packages, in which no link leads outside."""

    def make(folder):
        Archive(architecture, folder / "apt", release).unpack(["libc6", "libc6-dev", *packages], folder / "root")
        shutil.rmtree(folder / "apt")
        for link in (folder / "root").rglob("*"):
            if link.is_symlink() and (target := link.readlink()).is_absolute():
                link.unlink()
                link.symlink_to(os.path.relpath(folder / "root" / target.relative_to("/"), link.parent))
        for name in ("lib", "lib64"):
            if not (folder / "root" / name).exists():
                (folder / "root" / name).symlink_to(f"usr/{name}")

    return _made_once("-".join([release, architecture, *packages]), make) / "root"


def measure_heap(*arguments, **options):
    """Measures the program, holds its heap and call stacks against what it asks for, and returns the result."""
    result, stacks = measure_stacks(*arguments, **options)
    assert result["status"] == "ok", result["findings"]
    heap = result["heap"]
    assert heap, result["findings"]
    sites = [(site["function"], site["bytes"]) for site in heap["sites"][:2]]
    assert sites == [("make_frame", FRAME_BYTES), ("make_nodes", NODES_BYTES)]
    # The C library takes a little for each thread.
    assert 0 <= heap["peak_bytes"] - FRAME_BYTES - NODES_BYTES < 96 * KIB
    assert paths_by_size(stacks)[FRAME_BYTES].endswith("main;load;make_frame"), paths_by_size(stacks)
    return result


def _figures(output, key):
    """Returns each of the kernel's figures of that name in the program's output, in bytes."""
    return [int(kib) * KIB for kib in re.findall(rf"^{key}:\s+(\d+) kB", output, re.MULTILINE)]


def _gain(output, key):
    before, after = _figures(output, key)
    return after - before


def check_memory(result, alone):
    """Holds RSS and the total against the output of the program's run `alone` on the same quiet board."""
    # Without smaps, the process's own count of its anonymous pages lags behind the board's.
    from_files = sum(_figures(alone, "Rss(?:File|Shmem)"))
    rss = sum(_figures(alone, "Rss")) or _gain(alone, "AnonPages") + from_files
    in_kernel = _figures(alone, "VmPTE")[0] + _gain(alone, "KernelStack") + _gain(alone, "SUnreclaim")
    total = rss + in_kernel + MEMFD_BYTES + PIPES_BYTES
    job = result["job"]
    assert abs(job["rss_bytes"] - rss) < MIB, (rss, job, alone)
    assert abs(job["total_bytes"] - total) < MIB, (total, job)
    outside = {row["name"]: row["bytes"] for row in job["outside_rss"]}
    # A descriptor is read again only once its pool has moved by about this much.
    assert 0 <= MEMFD_BYTES - outside["memfd:frames"] <= 256 * KIB, outside
    assert abs(outside["pipes"] - PIPES_BYTES) < 256 * KIB, outside


def ledger_rows(result):
    """Returns the bytes of RSS by the kind of row."""
    rows = collections.Counter()
    for row in result["rss"]["ledger"]:
        rows[row["id"]] += row["bytes"]
    return rows
