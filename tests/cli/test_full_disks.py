"""A disk of the host that fills up is named, whoever was writing to it."""

import errno
import subprocess
from pathlib import Path

import pytest
from support.cli import COMMAND

from devprof.base.files import write_file, writing
from devprof.base.tools import check_disk_space
from devprof.errors import from_os_error


def said_with_a_small_disk(disk, kib, *command):
    disk.mkdir()
    script = f'mount -t tmpfs -o size={kib}k none "$0" && exec "$@"'
    done = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk, *command],
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 2, done.stderr
    return done.stderr


@pytest.mark.compiler
@pytest.mark.parametrize("kib", [4, 24])
def test_the_runs_folder(tmp_path, here, kib):
    disk = tmp_path / "disk"
    command = [*COMMAND, "flash-and-measure", "/bin/true", "-t", here, "--out", disk / "run"]
    assert f"No space left on device ({disk}/run/" in said_with_a_small_disk(disk, kib, *command)


@pytest.mark.compiler
def test_the_cache_when_the_compiler_fills_it(tmp_path, here):
    disk = tmp_path / "disk"
    command = ["env", f"XDG_CACHE_HOME={disk}", *COMMAND, "flash-and-measure", "/bin/true", "-t", here]
    said = said_with_a_small_disk(disk, 4, *command)
    assert f"No space left on device ({disk}/devprof)" in said and "toolchain" not in said


@pytest.mark.slow
def test_a_report(tmp_path):
    run = Path(__file__).parents[1] / "data/format-1/measure"
    disk = tmp_path / "disk"
    command = [*COMMAND, "report", run, "--format", "html", "-o", disk / "page.html"]
    assert f"No space left on device ({disk}/page.html)" in said_with_a_small_disk(disk, 4, *command)


@pytest.mark.parametrize("length", [1, 1 << 20], ids=["on closing", "on writing"])
def test_a_failed_write_names_its_file(length):
    with pytest.raises(OSError, match="No space left on device: '/dev/full'"):
        write_file(Path("/dev/full"), bytes(length))


def test_another_files_error_keeps_its_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"), writing(tmp_path / "copy") as copy:
        copy.write((tmp_path / "absent").read_bytes())


@pytest.mark.parametrize(("number", "named"), [(errno.ENOSPC, "(copy)"), (errno.ENOENT, "(original)")])
def test_of_a_copy_the_file_at_fault_is_named(number, named):
    assert named in from_os_error(OSError(number, "Failed", "original", None, "copy")).message


def test_only_a_tool_that_failed_for_want_of_space_blames_the_disk(tmp_path):
    check_disk_space(subprocess.CompletedProcess([], 0, "warning: No space left on device"), tmp_path)
    check_disk_space(subprocess.CompletedProcess([], 1, "error: expected ';'"), tmp_path)
    with pytest.raises(OSError, match="quota"):
        check_disk_space(subprocess.CompletedProcess([], 1, "ld: Disk quota exceeded"), tmp_path)
