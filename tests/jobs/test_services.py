"""Programs that never end: --duration, steady growth, the timeline, and attach."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import codes, devprof, finding, ledger, measure, one, run_json, wait_until
from support.emulated import with_own_lock
from support.programs import KIB, MIB, PRELUDE

pytestmark = pytest.mark.compiler

# It loads, and then handles a frame every 10 ms, by the clock. Its argument says what it does wrong.
SERVICE = (
    PRELUDE
    + """
#include <signal.h>
#include <time.h>
#include "devprof.h"
#define APART __attribute__((noipa))
static void *volatile kept;
static volatile sig_atomic_t stop;
static void on_term(int signal) { stop = 1; }
APART void load_model(void) { void *file = fill(24); kept = fill(4); free(file); }
APART void keep_frame(void) { kept = memset(malloc(10000), 1, 10000); }
APART void map_frame(void) { kept = memset(mmap(0, 16384, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 16384); }
APART void share_frame(void) { kept = memset(mmap(0, 65536, 3, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 1, 65536); }
APART void reserve_frame(void) { kept = mmap(0, 65536, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
int main(int argc, char **argv) {
  char fault = argc > 1 ? argv[1][0] : 0;
  if (fault == 'd' && fork()) return 0;
  if (fault == 'g') signal(SIGTERM, on_term);
  if (fault == 'i') signal(SIGTERM, SIG_IGN);
  devprof_phase("load");
  load_model();
  devprof_phase("serve");
  struct timespec next;
  for (clock_gettime(CLOCK_MONOTONIC, &next); !stop; clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, 0)) {
    if (fault == 'k' || fault == 'd') keep_frame();
    if (fault == 'm') map_frame();
    if (fault == 'o') dup(0);
    if (fault == 's') share_frame();
    if (fault == 'r') reserve_frame();
    if ((next.tv_nsec += 10000000) >= 1000000000) next.tv_sec++, next.tv_nsec -= 1000000000;
  }
  puts("goodbye");
}"""
)


@pytest.fixture
def service(compile_c):
    return compile_c(SERVICE, name="listener")


def test_a_service_that_grows_is_a_success_with_its_rate_and_site(service, here):
    result = measure(service, "-t", here, "--duration", 4, "--", "keep")
    growth, run = result["growth"], result["run"]
    assert (result["status"], run["stopped"], run["signal"], result["heap"]["complete"]) == ("ok", True, 15, True)
    assert (growth["verdict"], growth["measure"]) == ("grows", "heap")
    (site,) = growth["sites"]
    assert (site["site"]["function"], site["bytes_each"], site["stack"]) == (
        "keep_frame",
        10000,
        ["main", "keep_frame"],
    )
    assert (growth["bytes_per_second"], site["bytes_per_second"]) == pytest.approx((1e6, 1e6), rel=0.1)
    assert growth["seconds_until_full"] == pytest.approx(result["fit"]["margin_bytes"] / 1e6, rel=0.2)

    timeline = result["timeline"]
    peak = max(timeline, key=lambda point: point["rss_bytes"])
    assert len(timeline) <= 500 and timeline[-1]["seconds"] >= 4
    assert (peak["rss_bytes"], result["rss"]["phase"]) == (result["job"]["rss_bytes"], "load") and peak["seconds"] < 2
    assert max(point["heap_bytes"] or 0 for point in timeline) == result["heap"]["peak_bytes"] == 28 * MIB
    assert [mark["name"] for mark in result["marks"]] == ["load", "serve", "SIGTERM"]


def test_a_service_that_does_not_grow_and_shuts_down_gracefully(service, here):
    result = measure(service, "-t", here, "--duration", 2, "--budget", "40MiB", "--", "graceful")
    assert (result["growth"]["verdict"], result["fit"]["verdict"]) == ("no-growth", "fits")
    assert (result["run"]["output"], result["run"]["exit_status"]) == ("goodbye\n", 0)
    assert finding(result, "stopped")["severity"] == "info"


def test_one_that_ignores_sigterm_is_killed_and_still_has_its_figures(service, here):
    result = measure(service, "-t", here, "--duration", 0.5, "--", "ignore")
    assert "had to be killed" in finding(result, "stopped")["message"] and "growth-inconclusive" in codes(result)
    assert result["heap"]["peak_bytes"] == 28 * MIB and ledger(result)["other heap"] >= 27 * MIB


def test_growth_in_mappings(service, here):
    growth = measure(service, "-t", here, "--duration", 3, "--", "map")["growth"]
    assert (growth["verdict"], growth["measure"]) == ("grows", "anonymous")
    assert (growth["sites"][0]["site"]["function"], growth["sites"][0]["bytes_each"]) == ("map_frame", 16 * KIB)


@pytest.mark.parametrize(("fault", "growing"), [("share", "total"), ("reserve", "addresses")])
def test_growth_that_is_not_anonymous_memory(service, here, fault, growing):
    growth = measure(service, "-t", here, "--duration", 2, "--", fault)["growth"]
    assert (growth["verdict"], growth["measure"]) == ("grows", growing)
    assert growth["bytes_per_second"] == pytest.approx(100 * 64 * KIB, rel=0.1)


def test_descriptors_that_pile_up_are_never_no_growth(service, here):
    growth = measure(service, "-t", here, "--duration", 2, "--", "open")["growth"]
    assert growth["verdict"] == "inconclusive" and "open descriptors rise" in growth["doubt"]


def test_one_that_goes_into_the_background_is_followed_and_stopped(service, here):
    result = measure(service, "-t", here, "--duration", 3, "--", "daemon")
    assert result["growth"]["sites"][0]["site"]["function"] == "keep_frame" and result["job"]["complete"]
    assert not Path(f"/proc/{result['processes'][1]['pid']}").exists()


def test_under_qemu_user_it_has_a_heap_over_time_and_no_rss(compile_c, tmp_path):
    program = compile_c(SERVICE, "-O2", compiler="arm-linux-gnueabihf-gcc")
    result = measure(program, "-t", with_own_lock(tmp_path, "armv7-neon-user"), "--duration", 3, "--", "keep")
    assert result["growth"]["sites"][0]["bytes_per_second"] == pytest.approx(1e6, rel=0.1)
    assert {point["rss_bytes"] for point in result["timeline"]} == {None}
    assert result["growth"]["seconds_until_full"] is None


def test_a_program_that_ends_or_fails_early(here):
    assert "ended-early" in codes(measure("--on-board", "/bin/true", "-t", here, "--duration", 30))
    assert measure("--on-board", "/bin/false", "-t", here, "--duration", 30, code=5)["status"] == "crashed"


def test_a_leak_test_with_a_duration_sees_growth_inside_the_process(service, here):
    result = one("leak", service, "-t", here, "--duration", 2, "--runs", 2, "--", "keep", code=1)
    (growth,) = result["leak"]["in_process"]
    assert (growth["work"], growth["site"]["function"]) == ("second", "keep_frame")
    assert finding(result, "leak-in-process")["message"].startswith("With each second")


def test_a_plan_gives_a_duration(service, here, tmp_path):
    plan = tmp_path / "plan.toml"
    plan.write_text(f'targets = ["{here}"]\nduration = 0.3\n[[job]]\nprogram = "{service}"\n')
    assert one("farm", plan)["run"]["stopped"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["flash-and-measure", "--example", "--duration", "0"], "duration of 0 s"),
        (["flash-and-measure", "--example", "--duration", "nan"], "cannot be right"),
        (["flash-and-measure", "--example", "--duration", "9", "--timeout", "3"], "shorter than the duration"),
        (["attach", "1", "--budget", "1MiB", "--budget-on", "heap"], "cannot be seen"),
        (["attach", "1", "-t", "armv7-neon-user"], "qemu-user has no board"),
        (["attach", "99999999"], "has the number 99999999"),
        (["attach", "$(touch x) *"], "is called $(touch x) *"),
    ],
)
def test_what_cannot_be_watched(here, arguments, complaint):
    target = [] if "-t" in arguments else ["-t", here]
    assert complaint in " ".join(devprof(*arguments, *target, code=2).stderr.split())


@pytest.fixture
def running(compile_c):
    """Starts the service under a name that no other test uses."""
    program, started = compile_c(SERVICE, name=f"svc{os.getpid()}"), []

    def start(*arguments):
        started.append(process := subprocess.Popen([program, *arguments]))
        wait_until(lambda: "nanosleep" in Path(f"/proc/{process.pid}/wchan").read_text())
        return process

    yield program.name, start
    for process in started:
        process.kill()
        process.wait()


def rss_of(pid):
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Rss:")[1].split()[0]) * KIB


def test_attach_watches_by_name_and_leaves_the_process_running(running, here):
    name, start = running
    process = start("keep")
    before = rss_of(process.pid)
    run = run_json("attach", name, "-t", here, "--duration", 3)
    (result,) = run["results"]
    assert process.poll() is None and before < result["job"]["rss_bytes"] <= rss_of(process.pid)
    assert result["heap"] is None and "--duration" in finding(result, "heap-not-tracked")["message"]
    assert result["growth"]["bytes_per_second"] == pytest.approx(1e6, rel=0.2)
    assert (result["fit"]["verdict"], result["processes"][0]["pid"]) == ("fits", process.pid)
    assert abs(ledger(result)["unexplained"]) < 64 * KIB
    assert finding(result, "earlier-peak")["bytes"] > 27 * MIB
    assert run_json("analyse", run["run_dir"])["results"] == run["results"]


def test_attach_by_number_holds_a_budget_and_refuses_a_name_that_two_have(running, here):
    name, start = running
    first, second = start(), start()
    message = devprof("attach", name, "-t", here, code=2).stderr
    assert str(first.pid) in message and str(second.pid) in message
    result = one("attach", first.pid, "-t", here, "--duration", 0.5, "--budget", "3MiB", code=1)
    assert "over-budget" in codes(result) and result["job"]["rss_bytes"] == pytest.approx(rss_of(first.pid), rel=0.03)


def test_attach_watches_a_process_whose_first_thread_has_ended(compile_c, here):
    body = """static void *work(void *unused) { for (fill(8);;) pause(); }
    int main(void) { pthread_t thread; pthread_create(&thread, 0, work, 0); pthread_exit(0); }"""
    program = compile_c(PRELUDE + body, "-pthread", name=f"left{os.getpid()}")
    with subprocess.Popen([program]) as process:
        try:
            tasks = Path(f"/proc/{process.pid}/task")
            wait_until(lambda: {path.read_text().split()[2] for path in tasks.glob("*/stat")} == {"Z", "S"})
            (thread,) = {int(path.name) for path in tasks.iterdir()} - {process.pid}
            wait_until(lambda: rss_of(thread) > 8 * MIB)
            result = one("attach", program.name, "-t", here, "--duration", 0.3, "--budget", "8MiB", code=1)
            assert "over-budget" in codes(result) and result["job"]["rss_bytes"] == rss_of(thread)
        finally:
            process.kill()
    assert result["processes"][0]["command"] and result["timeline"][-1]["address_bytes"] > 8 * MIB


def test_attach_counts_a_servers_workers_and_says_when_it_ends(here):
    script = "import os, time\nos.fork()\nheld = b'x' * (30 << 20)\nprint(flush=True)\ntime.sleep(60)"
    command = [sys.executable, "-S", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as server:
        try:
            server.stdout.readline(), server.stdout.readline()
            result = one("attach", server.pid, "-t", here, "--duration", 0.5)
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    assert len(result["processes"]) == 2 and 60 * MIB < result["job"]["anonymous_bytes"] < 75 * MIB
    script = "until [ -e $0/devprof-*/out/timeline ]; do sleep 0.1; done; sleep 0.3"
    with subprocess.Popen(["bash", "-c", script, Path(here).with_name("root")]) as brief:
        assert "ended-early" in codes(one("attach", brief.pid, "-t", here, "--duration", 60))
