"""The leak test checks every run, sees past malloc, and says what it did not test."""

import pytest
from support import projects
from support.cli import codes, devprof, finding, one, run_json
from support.emulated import with_own_lock
from support.evidence import execution, finding_of, sealed

from devprof.analysis.growth.checkpoints import growth_by_site
from devprof.analysis.growth.leak.in_process import Inside
from devprof.analysis.growth.leak.result import judge_leak
from devprof.capture.evidence import Reading, Sample
from devprof.capture.hooks import Capture
from devprof.capture.leak_records import HoldingsRecord
from devprof.model import Growth, Heap, Result, Site

KIB, MIB = 1 << 10, 1 << 20
STEADY = [
    Reading(
        kind="run" if run else "start", boot_id="a", sample=Sample(seconds=run, meminfo={"MemTotal": MIB, "MemFree": 0})
    )
    for run in range(8)
]
COUNTING = """
#include <stdio.h>
int main(int argc, char **argv) {
  FILE *count = fopen(argv[1], "a");
  fputs("x", count);
  long run = ftell(count);
  puts(WRONG ? "Comparison: net failed...\\nFailed count: 3" : "Comparison: net succeeded!!!");
  return STATUS;
}"""
MAPPING = """
    #include <cstring>
    #include <fcntl.h>
    #include <sys/mman.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    const int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    int file = open("/proc/self/exe", O_RDONLY);"""


@pytest.mark.compiler
def test_a_wrong_output_in_any_run_fails_the_test_and_is_named(compile_c, here, tmp_path):
    program = compile_c(COUNTING, "-DWRONG=(run == 3 || run == 7)", "-DSTATUS=0")
    result = one("leak", program, "-t", here, "--runs", 4, "--out", tmp_path / "run", "--", tmp_path / "n", code=1)
    message = finding(result, "output-mismatch")["message"]
    assert "2 runs" in message and "run-3, warm-up-2" in message and "Failed count: 3" in message
    assert (result["run"]["output_check"], result["leak"]["runs"]) == ("failed", 4)
    assert run_json("analyse", tmp_path / "run", code=1)["results"] == [result]
    assert "freed at exit" in finding(result, "in-process-not-tested")["message"]


@pytest.mark.compiler
def test_a_program_that_fails_from_its_second_run_on_has_crashed(compile_c, here, tmp_path):
    program = compile_c(COUNTING, "-DWRONG=0", "-DSTATUS=(run > 1)")
    result = one("leak", program, "-t", here, "--runs", 3, "--", tmp_path / "n", code=5)
    assert {"exit-status", "leak-test-stopped"} <= codes(result)


@pytest.mark.compiler
def test_a_run_that_failed_is_not_forgotten_when_the_test_is_resumed(compile_c, here, tmp_path):
    program = compile_c(COUNTING, "-DWRONG=0", "-DSTATUS=(run == 2)")
    one("leak", program, "-t", here, "--runs", 2, "--out", tmp_path / "run", "--", tmp_path / "n", code=5)
    assert "exit-status" in codes(one("leak", "--resume", tmp_path / "run", "--runs", 3, code=5))


@pytest.mark.compiler
def test_a_resumed_test_keeps_its_budget(here, tmp_path):
    command = ("leak", "--on-board", "true", "-t", here, "--runs", 3)
    devprof(*command, "--budget", "1GiB", "--out", tmp_path / "run", code=None)
    assert "budget differs" in devprof(*command, "--budget", "1KiB", "--resume", tmp_path / "run", code=2).stderr


@pytest.mark.parametrize("target", ["here", "armv7-neon-user"])
@pytest.mark.compiler
def test_mappings_that_are_never_released_are_traced_to_their_lines(here, tmp_path, target):
    lost = {
        "memset(mmap(0, 1 << 20, 3, anonymous, -1, 0), 1, 1 << 20);": MIB,
        "if (!*(char *)mmap(0, 8192, PROT_READ, MAP_SHARED, file, 0)) return false;": 8192,
        "munmap(mmap(0, 3 << 12, 3, anonymous, -1, 0), 2 << 12);": 4096,
    }
    released = "munmap(mremap(mmap(0, 1 << 16, 3, anonymous, -1, 0), 1 << 16, 1 << 18, MREMAP_MAYMOVE), 1 << 18);"
    root = projects.project(tmp_path / "p", top=MAPPING, run="\n".join([*lost, released]))
    where = here if target == "here" else with_own_lock(tmp_path, target)
    leak = one("leak", root, "-t", where, "--runs", 3, code=1)["leak"]
    lines = (root / "src/network.cpp").read_text().splitlines()
    found = {lines[int(item["site"]["source"].split(":")[1]) - 1]: item["bytes_each"] for item in leak["in_process"]}
    assert (leak["verdict"], found) == ("leak", lost)


@pytest.mark.compiler
def test_the_kernel_shows_a_leak_that_passes_every_hook(tmp_path, here):
    run = "memset((void *)syscall(SYS_mmap, 0, 1 << 15, 3, anonymous, -1, 0), 1, 1 << 15);"
    result = one("leak", projects.project(tmp_path / "p", top=MAPPING, run=run), "-t", here, "--runs", 3, code=1)
    (growth,) = result["leak"]["in_process"]
    assert growth["bytes_each"] == pytest.approx(32 * KIB, rel=0.2) and growth["work"] == "inference"


HOLDING = (
    MAPPING
    + """
    #include <pthread.h>
    #include <sys/socket.h>
    int ends[2], log_file = syscall(SYS_memfd_create, "log", 0);
    char page[4096];
    pthread_t thread;
    void *wait_for_ever(void *) { return (void *)(long)pause(); }"""
)
HELD = {
    "descriptors": ('pipe(ends); socket(AF_UNIX, SOCK_STREAM, 0); syscall(SYS_memfd_create, "frame", 0);', 4),
    "threads": ("pthread_create(&thread, 0, wait_for_ever, 0);", 1),
}


@pytest.mark.compiler
def test_descriptors_and_threads_that_each_inference_leaves_are_counted(tmp_path, here):
    run = "\n".join(code for code, _ in HELD.values()) + "write(log_file, page, sizeof page);"
    root = projects.project(tmp_path / "p", top=HOLDING, run=run)
    result = one("leak", root, "-t", here, "--runs", 2, "--out", tmp_path / "run", code=1)
    found = {item["resource"]: item["count_each"] for item in result["leak"]["in_process"]}
    assert found.items() >= {(resource, count) for resource, (_, count) in HELD.items()}
    (capture,) = tmp_path.glob("run/*/repeats/capture.txt")
    held = [record.open_ram_file_bytes for record in Capture.parse(capture.read_text()).all(HoldingsRecord)]
    assert held[:3] == [8 * 4 * KIB, 16 * 4 * KIB, 32 * 4 * KIB]
    assert any("open descriptors (files, pipes, sockets) rises by 4" in item["message"] for item in result["findings"])


@pytest.mark.parametrize(
    ("virtual", "resident", "each"),
    [
        pytest.param((0, 800, 2400), (0, 800, 2400), [100 * KIB], id="steady"),
        pytest.param((0, 0, 0), (0, 800, 2400), [], id="a buffer that fills"),
        pytest.param((0, 800, 900), (0, 800, 900), [], id="an allocator that settles"),
        pytest.param((0, 8, 24), (0, 8, 24), [], id="too little to tell"),
    ],
)
def test_only_a_steady_growth_of_the_process_counts(virtual, resident, each):
    capture = "".join(
        f"checkpoint work=inference done={done} virtual={(9000 + space) * KIB} resident={(5000 + held) * KIB}\n"
        for done, space, held in zip((8, 16, 32), virtual, resident, strict=True)
    )
    assert [item.bytes_each for item in growth_by_site(execution(capture=sealed(capture))).growth] == each


def test_the_findings_add_up_however_many_sites_leak():
    sites = tuple(Site(function=f"f{n}", source=None, module=None, bytes=10_000, blocks=1) for n in range(30))
    growth = tuple(Growth(work="inference", bytes_each=100, site=site) for site in sites)
    result = judge_leak(Result(heap=Heap(peak_bytes=0, at_exit=sites)), STEADY, Inside(growth))
    assert sum(item.bytes for item in result.findings if item.code == "leak-in-process") == 3000
    assert finding_of(result, "allocated-at-exit").bytes == 300_000
