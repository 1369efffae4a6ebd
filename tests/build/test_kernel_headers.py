"""All the board code compiles with old kernel headers, and with none."""

import re
import subprocess

import pytest

from devprof.build import firmware

pytestmark = pytest.mark.compiler

COMPILERS = ["gcc", "arm-linux-gnueabihf-gcc", "aarch64-linux-gnu-gcc"]
# x86-64 numbers its system calls in the order in which they came.
LAST_CALL_OF_LINUX_2_6_32 = 298
SOURCES = firmware.source_folder()


def macros(compiler, header):
    command = [compiler, "-include", header, "-dM", "-E", "-xc", "/dev/null"]
    return dict(re.findall(r"#define (\w+) (.*)", subprocess.check_output(command, text=True)))


@pytest.fixture(scope="module")
def old_headers(tmp_path_factory):
    """A folder of headers that hides every system call after Linux 2.6.32, and the names of those."""
    calls = {name: int(number) for name, number in macros("gcc", "asm/unistd.h").items() if name.startswith("__NR_")}
    newer = [name for name, number in calls.items() if number > LAST_CALL_OF_LINUX_2_6_32]
    folder = tmp_path_factory.mktemp("headers")
    (folder / "asm").mkdir()
    (folder / "asm/unistd.h").write_text("#include_next <asm/unistd.h>\n" + "".join(f"#undef {n}\n" for n in newer))
    return folder, newer


def check_syntax(*compiler):
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-DDP_OTHER_ALLOCATORS", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    preloaded = [*SOURCES.glob("hooks/*.c")]
    others = [path for path in SOURCES.rglob("*.c") if path not in preloaded]
    for words in (["-DDP_PRELOAD", *preloaded], others):
        done = subprocess.run([*compiler, "-ffreestanding", *flags, *words], capture_output=True, text=True)
        assert done.returncode == 0, f"Newer numbers go in arch/newer_kernels.h.\n{done.stderr[:2000]}"


def test_the_board_code_needs_no_system_call_number_after_linux_2_6_32(old_headers):
    check_syntax("gcc", "-isystem", old_headers[0])


def test_the_board_code_needs_no_kernel_header():
    check_syntax("musl-gcc")


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_numbers_that_stand_in_are_the_kernels(old_headers, compiler):
    folder, newer = old_headers
    text = (SOURCES / "arch/newer_kernels.h").read_text()
    names = [name for name in newer if re.search(rf"#define {name} ", text)]
    assert "__NR_memfd_create" in names

    def values(*words):
        text = subprocess.check_output([compiler, "-E", "-P", *words, "-"], input="@" + ",".join(names), text=True)
        return text.rpartition("@")[2].strip().split(",")

    own = values("-isystem", folder, "-include", SOURCES / "arch/newer_kernels.h")
    real = values("-include", "asm/unistd.h")
    source = "".join(f'_Static_assert({a} == {b}, "{name}");\n' for name, a, b in zip(names, own, real, strict=True))
    subprocess.run([compiler, "-fsyntax-only", "-xc", "-"], input=source, text=True, check=True)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_layout_of_stat_is_the_kernels(compiler):
    kernels = "struct stat64" if compiler.startswith("arm") else "struct stat"
    fields = {name: name for name in ("st_dev", "st_ino", "st_mode", "st_nlink", "st_rdev", "st_size", "st_blocks")}
    fields |= {"changed[0]": "st_ctime", "changed[1]": "st_ctime_nsec"}
    source = '#include <asm/stat.h>\n#include <stddef.h>\n#include "arch/kernel_stat.h"\n'
    source += f'_Static_assert(sizeof(kernel_status) == sizeof({kernels}), "size");\n'
    for own, real in fields.items():
        source += f'_Static_assert(offsetof(kernel_status, {own}) == offsetof({kernels}, {real}), "{real}");\n'
        source += f'_Static_assert(sizeof((kernel_status *)0)->{own} == sizeof(({kernels} *)0)->{real}, "{real}");\n'
    subprocess.run([compiler, f"-I{SOURCES}", "-fsyntax-only", "-xc", "-"], input=source, text=True, check=True)
