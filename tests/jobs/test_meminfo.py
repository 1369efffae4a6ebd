"""`meminfo` on real kernels: what it names is what the programs took."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from support.boards import SHELLS, console
from support.cli import devprof, one, refusal
from support.generated.boards import AARCH64, OLD_PROC, WITHOUT_SMAPS, board_with_logins
from support.relay import Relay

from devprof import api
from devprof.errors import InputError
from devprof.model import Code

KIB, MIB = 1024, 1024 * 1024
SOURCE = Path(__file__).parent.parent / "data/service.c"
START = """
start() { group=/sys/fs/cgroup/$1; shift; mkdir -p $group
  setsid sh -c "echo 0 >$group/cgroup.procs; exec $*" </dev/null >>/tmp/started 2>&1 & echo $! >>/tmp/pids; }
start system.slice/camera.service service camera heap=6144 frames=12288
start system.slice/detector.service service detector heap=20480 frames=12288 memfd=4096 deleted=3072 workers=1
start logging service logger heap=1024 leak=$leak
dd if=/dev/zero of=/tmp/recording bs=1M count=30 2>/dev/null
"""
STOP = """kill -9 $(cat /tmp/pids); sleep 1; rm /tmp/pids /tmp/started /tmp/recording /dev/shm/frames
cd /sys/fs/cgroup; rmdir system.slice/*.service system.slice logging"""
# In KiB. Two processes share the frames, and the detector shares its heap with a worker.
TAKEN = {
    "camera.service": 6144 + 6144,
    "detector.service": 20480 + 6144,
    "/tmp/recording": 30720,
    "memfd:scratch": 4096,
    "/dev/shm/old.log (deleted)": 3072,
}


def build_service(folder, compiler):
    subprocess.run([compiler, "-O1", "-Wall", "-Wextra", "-Werror", SOURCE, "-o", folder / "service"], check=True)
    return folder / "service"


def board_memory(target, **options):
    (result,) = api.meminfo(target, **options).results
    assert result.error is None
    assert sum(row.bytes for row in result.system.rows) == result.system.total_bytes
    assert abs(result.system.rows[-1].bytes) < 0.02 * result.system.total_bytes
    return result


def assert_named(result, taken, libraries=0):
    """Each row is within 2% or 256 KiB of what was taken. A service may also have so many KiB of libraries."""
    rows = {row.name: row for row in result.system.rows}
    for name, kib in taken.items():
        allowed = max(256, 0.02 * kib)
        assert -allowed <= rows[name].bytes / KIB - kib <= allowed + libraries * bool(rows[name].processes), name


@contextlib.contextmanager
def services(shell, program, *more, leak=0):
    shell.put("/usr/bin/service", program.read_bytes())
    wait = f"until [ $(grep -c . /tmp/started) -ge {3 + len(more)} ]; do usleep 100000; done; cat /tmp/started"
    said = shell.query("\n".join((f"chmod 755 /usr/bin/service; leak={leak}", START, *more, wait)))
    try:
        assert set(said.split()) == {"ready"}
        yield
    finally:
        shell.query(STOP)


@pytest.mark.board
def test_services_files_and_drivers_buffers_are_named(driver_board, tmp_path):
    holders = [
        f"start . driver_buffers {held} --seconds=600"
        for held in ("cma touched 32", "vmalloc dmabuf-mapped 16", "vgem touched 24")
    ]
    with services(driver_board.logins.shell, build_service(tmp_path, "arm-linux-gnueabihf-gcc"), *holders):
        as_root = board_memory(driver_board.target)
        as_user = board_memory(driver_board.logins.target(as_root=False))
    assert_named(as_root, TAKEN | {"buffers of /dev/video1": 32768, "dma-bufs of videobuf2_vmalloc": 16384}, 256)
    assert [row.bytes for row in as_root.system.rows if "/dev/dri/" in row.name] == [24 * MIB]
    assert max(row.bytes for row in as_root.system.rows if row.name == "driver_buffers") < MIB
    assert not {"sh", "awk"} & {row.name for row in as_root.system.rows}
    assert (as_root.has(Code.BOARD_PARTLY_SEEN), as_user.has(Code.BOARD_PARTLY_SEEN)) == (False, True)
    assert_named(as_user, {"/tmp/recording": 30720, "/dev/shm/frames": 12288, "other files in /dev/shm": 3072})
    assert_named(as_user, {"camera.service": 6144, "detector.service": 20480}, 512)
    assert as_user.system.in_use_bytes > as_root.system.in_use_bytes - MIB


@pytest.mark.board
@pytest.mark.matrix
@pytest.mark.parametrize("kind", [AARCH64, OLD_PROC, WITHOUT_SMAPS], ids=lambda kind: kind.name)
def test_other_kernels_name_the_same_and_the_one_that_leaks(kind, tmp_path):
    with board_with_logins(kind, tmp_path, []) as (board, logins):
        with services(logins.shell, build_service(tmp_path, kind.compiler), leak=200):
            result = named = board_memory(board.target, duration=20)
            if kind is WITHOUT_SMAPS:  # there, what leaks during a sample lands on the services that have workers
                logins.shell.query("kill -STOP $(cat /sys/fs/cgroup/logging/cgroup.procs)")
                named = board_memory(board.target)
        logins.shell.query("mount -o remount,hidepid=2 /proc")
        hidden = board_memory(logins.target(as_root=False))
    unshared = {"camera.service": 6144, "/dev/shm/frames": 12288}
    if kind is WITHOUT_SMAPS:  # it also gets what the other processes have not yet added to their counts
        assert_named(named, {"detector.service": 20480}, 1536)
        assert_named(named, {name: kib for name, kib in (TAKEN | unshared).items() if name != "detector.service"}, 512)
    else:
        assert_named(named, TAKEN, 512)
    growing = [(row.name, row.bytes_per_second) for row in result.system.growing_rows]
    assert growing == [("logging", pytest.approx(200 * KIB, rel=0.1))]
    assert "processes that this login cannot see" in [row.name for row in hidden.system.rows]


@contextlib.contextmanager
def running(program, *arguments):
    with subprocess.Popen([program, *arguments], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process
        finally:
            process.kill()


def row_of(result, process):
    (row,) = (row for row in result.system.rows if process.pid in [one.pid for one in row.processes])
    return row


@pytest.mark.compiler
def test_a_watch_of_this_machine_names_the_leak_and_can_be_analysed_again(here, tmp_path):
    program = build_service(tmp_path, "gcc")
    with running(program, "steady", "heap=20480", "workers=2") as steady, running(program, "a\nb", "leak=400") as leaks:
        result = board_memory(here, duration=4, out=tmp_path / "run")
    assert (row_of(result, steady).name, row_of(result, steady).bytes_per_second) == ("steady", None)
    assert row_of(result, steady).bytes == pytest.approx(20 * MIB, abs=512 * KIB)
    assert row_of(result, leaks).bytes_per_second == pytest.approx(400 * KIB, rel=0.1)
    assert result.growth.verdict == "grows"
    assert os.getpid() not in [one.pid for row in result.system.rows for one in row.processes]
    assert api.analyse(tmp_path / "run").results == (result,)
    next((tmp_path / "run").glob("*/samples/00003.txt")).unlink()
    with pytest.raises(InputError, match=r"00003\.txt is missing"):
        api.analyse(tmp_path / "run")


@pytest.mark.board
def test_a_serial_console_with_stock_applets_is_enough(tmp_path):
    with console(SHELLS["ash"], tmp_path) as board, Relay(board) as relay:
        result = board_memory(f"{relay.url}&work_root={tmp_path}/none")
    assert result.board.transport == "serial"
    assert os.getpid() in [one.pid for row in result.system.rows for one in row.processes]
    assert not (tmp_path / "none").exists()


@pytest.mark.slow
def test_it_gates_a_release_alone_and_in_a_farm(here, tmp_path):
    assert "over-budget" in devprof("meminfo", "-t", here, "--budget", "1MiB", code=1).stdout
    plan = tmp_path / "plan.toml"
    plan.write_text(f'targets = ["{here}"]\nthreads = [1, 2]\n[[job]]\nmeminfo = true\nbudget = "900GiB"\n')
    for night in "12":
        (result,) = api.farm(plan, out=tmp_path / "nights" / night).results
        assert (result.program, result.fit.verdict) == ("meminfo", "fits")
    assert "all of the board" in (tmp_path / "nights/2/reports/index.html").read_text()
    points = one("history", tmp_path / "nights")["history"]["points"]
    assert points[-1]["figures"] == [{"name": "in-use", "bytes": result.system.in_use_bytes}]


def test_a_plan_refuses_a_programs_keys_beside_meminfo(tmp_path):
    (tmp_path / "plan.toml").write_text('[[job]]\ntargets = ["x86-avx"]\nmeminfo = true\nexample = true\n')
    assert "no use for example" in refusal("farm", tmp_path / "plan.toml").message


def test_a_board_without_awk_gets_an_error_that_says_so(here, tmp_path, monkeypatch):
    monkeypatch.setattr("devprof.board.system.reader.facts_script", lambda: "missing-awk")
    (result,) = api.meminfo(here, out=tmp_path / "run").results
    assert (result.exit_code, result.system) == (4, None)
    assert "missing-awk" in result.error.message


@pytest.mark.board
def test_attach_to_process_1_points_to_meminfo(arm_board):
    (result,) = api.attach(1, arm_board.target, duration=0.2).results
    assert "devprof meminfo" in api.report(api.Run(results=(result,)))
