"""The release of the board's C library, which the agent looks for in the file."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support.cli import COMMAND

from devprof import api
from devprof.base.progress import Task
from devprof.board.glibc import glibc_release
from devprof.board.session import open_session

pytestmark = pytest.mark.compiler

BLOCK = 16384


@pytest.fixture
def agent(here):
    with open_session(api.load_target(here), Task("test")) as session:
        yield session.agent


def test_a_key_is_found_wherever_it_lies(tmp_path, agent):
    path = tmp_path / "file"
    for offset in (0, *range(BLOCK - 262, BLOCK - 250), *range(BLOCK - 6, BLOCK + 2), 5 * BLOCK):
        path.write_bytes(b"k" * offset + b"ke\0y" + b"0123456789abcdefgh")
        assert agent.find(str(path), b"ke\0y") == b"0123456789abcdef", offset
    assert agent.find(str(path), b"fgh") == b""
    for absent in (path, tmp_path, tmp_path / "none"):
        assert agent.find(str(absent), b"key") is None


def test_the_release_is_the_one_that_the_library_states(tmp_path, agent):
    release = glibc_release(agent, "/lib/x86_64-linux-gnu/libc.so.6", tmp_path)
    assert f"glibc {release}" == os.confstr("CS_GNU_LIBC_VERSION")


@pytest.mark.parametrize(
    ("banner", "release"),
    [
        ("GNU C Library (Ubuntu GLIBC 2.31-0ubuntu9) stable release version 2.31.\n", "2.31"),
        ("GNU C Library (GNU libc) stable release version 2.19, by Roland McGrath et al.", "2.19"),
        ("GNU C Library (GNU libc) development release version 2.40.9000.\n", "2.40.9000"),
        ("no banner", None),
    ],
)
def test_banners(tmp_path, agent, banner, release):
    (tmp_path / "libc").write_text(f"GLIBC_2.30\0{banner}")
    assert glibc_release(agent, str(tmp_path / "libc"), (tmp_path, banner)) == release


@pytest.mark.parametrize(("banner", "shown"), [(b" release version 2.99", "2.99"), (b"?" * 21, r"2.\d+ or later")])
def test_a_release_that_is_newer_than_its_symbols_is_shown(tmp_path, here, banner, shown):
    real = Path("/lib/x86_64-linux-gnu/libc.so.6")
    contents, changes = re.subn(rb" release version 2\.\d\d", banner, real.read_bytes())
    assert changes == 1
    (tmp_path / "libc").write_bytes(contents + banner[-1:] * banner[-1])  # its size sets it apart in the cache
    (tmp_path / "libc").chmod(0o755)
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'mount --bind "$0" {real} && exec "$@"']
    command = [*mounted, tmp_path / "libc", *COMMAND, "flash-and-measure", "/bin/true", "-t", here, "--verbose"]
    assert re.search(f"C library +glibc {shown}\n", subprocess.check_output(command, text=True, timeout=400))
