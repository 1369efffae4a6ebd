"""A job's total against what it took by construction, on boards whose kernels nothing else uses."""

import subprocess
from pathlib import Path

import pytest
from support.boards import virtual_board
from support.generated.boards import OLD_PROC, WITHOUT_SMAPS, quiet_board
from support.programs import HOLDER, MIB, PRELUDE

from devprof import api

pytestmark = [pytest.mark.compiler]

SOURCE = Path(__file__).parents[1] / "data/holds.c"
# The program, the C library and the loader.
BASE = 2 * MIB


@pytest.fixture(scope="module")
def holds(tmp_path_factory):
    program = tmp_path_factory.mktemp("holds") / "holds"
    subprocess.run(["aarch64-linux-gnu-gcc", "-O1", "-fno-builtin", "-pthread", SOURCE, "-o", program], check=True)
    return program


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with virtual_board(tmp_path_factory.mktemp("total"), "aarch64-neon", "256MiB") as board:
        board.sh("echo 12 >/proc/sys/vm/nr_hugepages")
        yield board


def measure(program, target, *arguments, out=None, **options):
    request = api.make_request(program, arguments=[str(word) for word in arguments], **options)
    (result,) = api.flash_and_measure(request, [target], out=out).results
    return result


def outside(result, kind):
    return sum(part.bytes for part in result.job.outside_rss if part.kind == kind)


def start_on(shell, program, command):
    """Starts a program that an earlier measurement has sent to the board, and returns its pid."""
    copy = f"rm -f /var/tmp/own; cp $(find /var/tmp /home -name {program.name} -type f 2>&- | head -1) /var/tmp/own"
    return int(shell(f"{copy}; setsid sh -c '{command}' </dev/null >/dev/null 2>&1 & echo $!"))


@pytest.mark.board
@pytest.mark.parametrize(
    ("way", "kind", "name"),
    [
        ("memfd", "ram-files", "memfd:frames"),
        ("tmpfs", "ram-files", None),
        ("sysv", None, None),
        ("pipes", "kernel", "pipes"),
        ("sockets", "kernel", "sockets"),
        ("tables", "kernel", "page tables"),
        ("huge", "huge-pages", "huge pages"),
        ("twice", None, None),
        ("late-thread", None, None),
    ],
)
def test_memory_counts_once_however_it_is_held(board, holds, way, kind, name):
    result = measure(holds, board.target, way, 20, "exits", budget="16MiB")
    assert (result.exit_code, result.fit.verdict) == (1, "does-not-fit")
    assert 20 * MIB < result.job.total_bytes < 21 * MIB + BASE
    assert kind is None or outside(result, kind) > 19.5 * MIB
    assert name in (None, result.job.outside_rss[0].name)
    assert way == "huge" or 20 * MIB <= sum(part.bytes for part in result.fit.needs) < 21 * MIB + BASE


@pytest.mark.board
def test_threads_cost_what_the_kernel_says(board, holds):
    result = measure(holds, board.target, "threads", 3, "exits")
    in_use = "awk '/^(AnonPages|KernelStack|PageTables|SUnreclaim):/ {sum += $2} END {print sum}' /proc/meminfo"
    before = int(board.sh(in_use))
    pid = start_on(board.sh, holds, "exec /var/tmp/own threads 3 stays")
    after = int(board.sh(f"until grep -q 'Threads:.301' /proc/{pid}/status; do sleep 1; done; {in_use}; kill {pid}"))
    from_files = result.job.rss_bytes - result.job.anonymous_bytes
    assert result.job.total_bytes - from_files == pytest.approx((after - before) * 1024, abs=MIB)
    assert result.job.total_bytes > 2 * result.job.rss_bytes


@pytest.mark.board
def test_a_file_in_ram_that_grows_between_two_runs_is_growth(board, holds, tmp_path):
    for mib in (1, 20):
        measure(holds, board.target, "tmpfs", mib, "exits", out=tmp_path / str(mib))
    assert api.diff(tmp_path / "1", tmp_path / "20", max_growth="64KiB").exit_code == 1


@pytest.mark.board
@pytest.mark.parametrize("way", ["memfd", "pipes", "tmpfs"])
def test_a_service_that_leaks_outside_rss_grows(board, holds, way):
    result = measure(holds, board.target, way, 2, "leaks", duration=4)
    board.sh("rm -f /dev/shm/holds")
    assert (result.growth.verdict, result.growth.measure) == ("grows", "total")
    assert MIB < result.growth.bytes_per_second < 2.2 * MIB


@pytest.mark.board
def test_what_another_program_writes_to_ram_meanwhile_is_not_the_jobs(board, compile_c):
    busy = PRELUDE + 'int main(void) { close(open("/tmp/go", O_WRONLY)); while (access("/tmp/done", F_OK)) continue; }'
    program = compile_c(busy, compiler="aarch64-linux-gnu-gcc")
    writer = "read line </tmp/go; dd if=/dev/zero of=/dev/shm/other bs=1M count=40; touch /tmp/done"
    board.sh(f"mkfifo /tmp/go; setsid sh -c '{writer}' </dev/null >/dev/null 2>&1 &")
    result = measure(program, board.target, budget="16MiB")
    assert board.sh("du -k /dev/shm/other; rm /dev/shm/other /tmp/go /tmp/done").startswith("40960")
    assert (result.exit_code, result.fit.verdict) == (0, "fits") and result.job.total_bytes < BASE


@pytest.mark.board
@pytest.mark.parametrize(("way", "in_cgroup"), [("memfd", False), ("pipes", False), ("tmpfs", True), ("sysv", False)])
def test_attach_counts_what_was_taken_before(board, holds, way, in_cgroup):
    measure(holds, board.target, "heap", 1, "exits")
    join = "cd /sys/fs/cgroup; echo +memory >cgroup.subtree_control; mkdir -p own; echo $$ >own/cgroup.procs; "
    pid = start_on(board.sh, holds, f"{join if in_cgroup else ''}exec /var/tmp/own {way} 20 stays")
    board.sh(f"sleep 1; until grep -q '^State:.S' /proc/{pid}/status; do sleep 1; done")
    (result,) = api.attach(pid, board.target, duration=0.5, budget="16MiB").results
    board.sh(f"kill {pid}; rm -f /dev/shm/holds")
    assert result.fit.verdict == "does-not-fit" and 20 * MIB < result.job.total_bytes < 21 * MIB + BASE


@pytest.mark.board
@pytest.mark.parametrize(
    "kernel", [WITHOUT_SMAPS, pytest.param(OLD_PROC, marks=pytest.mark.matrix)], ids=lambda kernel: kernel.name
)
def test_a_kernel_or_a_login_that_shows_less_still_gives_the_right_verdicts(holds, tmp_path, kernel):
    with quiet_board(kernel, tmp_path) as board:
        workers = measure(holds, board.target(as_root=False), "private-workers", 40, "exits", budget="36MiB")
        assert workers.fit.verdict == "does-not-fit" and 40 * MIB < workers.job.rss_bytes < 41 * MIB + BASE
        # While one worker ends, its pages can be in the last sample and also on their way back to the kernel.
        assert 40 * MIB < workers.job.total_bytes < 51 * MIB + BASE
        pid = start_on(board.shell.query, holds, "exec /var/tmp/own heap 2 leaks")
        (watched,) = api.attach(pid, board.target(), duration=4).results
    assert watched.growth.verdict == "grows" and watched.job.anonymous_bytes > 4 * MIB


@pytest.mark.board
def test_attach_is_not_misled_by_the_kernels_running_count(board, compile_c):
    reader = """int main(int argc, char **argv) {
      volatile char *data = mmap(0, 4 << 20, PROT_READ, MAP_SHARED, open("/tmp/data", O_RDONLY), 0);
      for (int at = 0; argc > 1 && at < 4 << 20; at += 4096) (void)data[at];
      if (argc > 1) pause();
    }"""
    program = compile_c(PRELUDE + reader, compiler="aarch64-linux-gnu-gcc", name="reader")
    measure(program, board.target)
    board.sh("dd if=/dev/zero of=/tmp/data bs=1M count=4")
    pid = start_on(board.sh, program, "exec /var/tmp/own reads")
    said = board.sh(f"sleep 1; grep -hE '^(Vm)?R(SS|ss):' /proc/{pid}/status /proc/{pid}/smaps_rollup").split()
    rough, exact = int(said[1]) * 1024, int(said[4]) * 1024
    (result,) = api.attach(pid, board.target, duration=0.5, budget=(rough + exact) // 2, budget_on="rss").results
    board.sh(f"kill {pid}; rm /tmp/data")
    assert rough < exact == result.job.rss_bytes and result.fit.verdict == "does-not-fit"


def huge_faults():
    counts = dict(map(str.split, Path("/proc/vmstat").read_text().splitlines()))
    return int(counts.get("thp_fault_alloc", 0))


def test_a_static_childs_brief_peak_comes_on_top_of_its_parent(compile_c, here):
    child = compile_c(HOLDER, "-static", name="child")
    body = """int main(void) {
      pid_t pid;
      char *words[] = {"./child", "16", 0};
      fill(20);
      usleep(250000 + getpid() % 40 * 1000);
      return posix_spawn(&pid, *words, 0, 0, words, environ) || wait(0) != pid;
    }"""
    parent = compile_c(PRELUDE + body)
    for budget_on in ("total", "rss") * 3:
        before = huge_faults()
        result = measure(parent, here, files=[child], budget="32MiB", budget_on=budget_on)
        # A reading that meets the child while it grows leaves the rest of its peak in doubt.
        most = result.job.rss_bytes + result.job.rss_doubt_bytes
        assert result.exit_code == 1 and result.job.rss_bytes < 42 * MIB
        # Nothing says whose the huge pages are that were filled as the child ended.
        assert 36 * MIB < most < 48 * MIB + (huge_faults() - before) * 2 * MIB
