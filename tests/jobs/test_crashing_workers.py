"""A crash of any process fails the job, and the hooks that see it change nothing for the program."""

import signal
import subprocess
from pathlib import Path

import pytest
from support.evidence import codes_of, finding_of
from support.programs import PRELUDE

from devprof import api

pytestmark = pytest.mark.compiler

STARTER = Path(__file__).parents[1] / "data/starter.c"

# The first argument says what each worker does, and the second what their parent does.
WORKERS = r"""
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
static sigjmp_buf back;
static void survive(int number) { siglongjmp(back, number); }
static void carry_on(int number) {}
__attribute__((noinline)) void fault(void) { *(volatile int *)8 = 1; }
int recurse(volatile char *above) { volatile char room[4096] = {*above}; return recurse(room) + room[1]; }
static int is(const char *word, const char *wanted) { return !strcmp(word, wanted); }

static void work(const char *how) {
  struct sigaction old;
  if (is(how, "later")) usleep(300000), fault();
  if (is(how, "fault")) fault();
  if (is(how, "reset")) signal(SIGSEGV, SIG_DFL), fault();
  if (is(how, "overflow")) recurse("");
  if (is(how, "abort")) signal(SIGABRT, carry_on), abort();
  if (is(how, "fail")) usleep(200000), exit(3);
  if (is(how, "harmless")) {
    sigaction(SIGBUS, NULL, &old);
    printf("%d %d ", old.sa_handler == SIG_DFL && !(old.sa_flags & SA_SIGINFO), signal(SIGSEGV, survive) == SIG_DFL);
    if (!sigsetjmp(back, 1)) fault();
    fflush(stdout);
    raise(SIGPIPE);
  }
  exit(0);
}

int main(int argc, char **argv) {
  const char *parent = argv[2];
  if (is(parent, "ignores")) signal(SIGCHLD, SIG_IGN);
  for (int round = 0, status = 0; round < 2; round++) {
    if (!fork()) work(argv[1]);
    if (is(parent, "leaves")) return 0;
    wait(&status);
    printf("%d\n", status & 0x7f), fflush(stdout);
  }
  if (is(parent, "stays")) pause();
}
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    (folder / "workers.c").write_text(WORKERS)
    for name, flags in (("hooked", []), ("static", ["-static"])):
        subprocess.run(["gcc", "-g", "-w", "workers.c", "-o", name, *flags], cwd=folder, check=True)
    return folder


def measured(here, program, *arguments, **options):
    (result,) = api.flash_and_measure(api.make_request(program, arguments=arguments, **options), [here]).results
    return result


@pytest.mark.parametrize(
    ("link", "worker", "parent", "words"),
    [
        ("hooked", "fault", "waits", "died of SIGSEGV in fault at "),
        ("hooked", "reset", "ignores", "workers.c:12, and so did 1 more like it"),
        ("hooked", "overflow", "waits", "2 processes of the job crashed: hooked (pid"),
        ("hooked", "abort", "waits", "died of SIGABRT"),
        ("static", "abort", "waits", "2 processes of the job crashed"),
        ("static", "fault", "ignores", "2 processes of the job crashed: static (pid"),
        ("static", "later", "leaves", "static (pid"),
    ],
)
def test_a_worker_that_crashes_fails_the_job(programs, here, link, worker, parent, words):
    result = measured(here, programs / link, worker, parent)
    assert (result.status, result.exit_code, result.run.exit_status) == ("crashed", 5, 0)
    assert words in finding_of(result, "process-crashed").message
    alone = subprocess.run([programs / link, worker, parent], capture_output=True, text=True, cwd=programs)
    assert result.run.output == alone.stdout


@pytest.fixture(scope="module")
def starters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starters")
    for name, flags in (("hooked", []), ("static", ["-static"])):
        subprocess.run(["gcc", "-w", "-pthread", STARTER, "-o", name, *flags], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize(
    ("first", "steps"),
    [
        ("static", "daemon fork"),
        ("static", "fork thread fork"),
        ("static", "spawn @static fork"),
        ("static", "deaf fork"),
        ("hooked", "exec @static fork"),
        ("hooked", "spawn @static fork"),
        ("hooked", "vfork @static fork"),
        ("hooked", "bare @hooked fork"),
        ("hooked", "system @static fork"),
        ("hooked", "popen @static fork"),
        ("hooked", "daemon thread exec @static daemon fork"),
        ("static", "spawn @hooked fork"),
    ],
)
def test_a_crash_is_seen_though_neither_the_process_nor_its_parent_has_hooks(starters, here, first, steps):
    files = [starters / name for name in ("hooked", "static")]
    result = measured(here, starters / first, *steps.split(), "crash", files=files)
    assert (result.status, result.run.exit_status) == ("crashed", 0)
    assert "1 process of the job crashed" in finding_of(result, "process-crashed").message


@pytest.mark.parametrize(
    ("first", "steps", "output"),
    [
        ("hooked", "spawn @hooked tracer", "untraced"),
        ("hooked", "after-spawn @static tracer", "untraced"),
        ("hooked", "spawn @static spawn @hooked tracer", "untraced"),
        ("hooked", "spawn @static tracer", "traced"),
        ("static", "fork pause", "stopped, continued"),
        ("static", "fork debugged", "debugged"),
    ],
)
def test_only_processes_without_hooks_are_traced_and_they_behave_as_alone(starters, here, first, steps, output):
    files = [starters / name for name in ("hooked", "static")]
    result = measured(here, starters / first, *steps.split(), files=files)
    assert (result.status, result.run.output) == ("ok", output)


@pytest.mark.board
@pytest.mark.matrix
def test_an_ordinary_login_sees_such_crashes_and_keeps_set_user_id_programs(driver_board, compile_c):
    source, compiler = STARTER.read_text(), "arm-linux-gnueabihf-gcc"
    hooked = compile_c(source, "-w", "-pthread", compiler=compiler, name="hooked")
    static = compile_c(source, "-w", "-pthread", "-static", "-s", compiler=compiler, name="static")
    with driver_board.shell() as shell:
        shell.put("/privileged", hooked.read_bytes())
    yama = "/proc/sys/kernel/yama/ptrace_scope"
    before = driver_board.sh(f"chmod 4755 /privileged; cat {yama}; echo 1 >{yama}").strip()
    target = driver_board.logins.target(as_root=False)
    try:
        for steps in ("daemon system @static fork crash", "daemon exec @static daemon fork crash"):
            assert measured(target, hooked, *steps.split(), files=[static]).status == "crashed"
        for steps in ("spawn /privileged user", "system /privileged user", "exec @static fork exec /privileged user"):
            assert measured(target, hooked, *steps.split(), files=[static]).run.output == "root"
    finally:
        driver_board.sh(f"rm /privileged; echo {before} >{yama}")


def test_a_sanitizer_may_trace_its_own_program(starters, compile_c, here):
    checked = compile_c("int main(void) {}", "-fsanitize=address", name="checked")
    result = measured(here, starters / "static", "spawn", "@checked", files=[checked])
    assert (result.status, result.run.output) == ("ok", "")


def test_a_service_whose_workers_crash_fails(programs, here):
    result = measured(here, programs / "hooked", "fault", "stays", duration=1)
    assert result.status == "crashed" and result.run.stopped


def test_a_fault_that_is_survived_is_no_crash_and_the_handlers_are_the_programs_own(programs, here):
    result = measured(here, programs / "hooked", "harmless", "waits")
    assert (result.status, result.run.output) == ("ok", f"1 1 {signal.SIGPIPE:d}\n" * 2)


def test_a_fault_counts_though_another_thread_exits_while_it_is_recorded(compile_c, here):
    body = """static void *fault(void *unused) { *(volatile int *)8 = 1; }
    int main(void) {
      pthread_t thread;
      char byte;
      int endings = open("../out/endings", O_RDONLY | O_CREAT, 0600);
      pthread_create(&thread, 0, fault, 0);
      while (read(endings, &byte, 1) != 1) sched_yield();
      syscall(SYS_exit_group, 0);
    }"""
    result = measured(here, compile_c(f"{PRELUDE}#include <sys/syscall.h>\n{body}", "-pthread"))
    assert result.status == "crashed" and "SIGSEGV" in finding_of(result, "signal").message


def test_a_daemon_that_fails_fails_the_job(programs, here):
    result = measured(here, programs / "hooked", "fail", "leaves")
    assert result.status == "crashed" and "status 3" in finding_of(result, "background-failed").message


def test_attach_sees_the_crash_of_a_process_that_stays_a_zombie(here, tmp_path):
    # The monitor makes its timeline as the watch begins.
    script = 'for i in $(seq 600); do [ -e "$1"/*/out/timeline ] && break; sleep 0.05; done; sleep 0.2; kill -SEGV $$'
    with subprocess.Popen(["bash", "-c", script, "bash", tmp_path / "root"], cwd=tmp_path) as process:
        try:
            (result,) = api.attach(process.pid, here, duration=20).results
        finally:
            process.kill()
    assert result.status == "crashed" and "signal" in codes_of(result)
