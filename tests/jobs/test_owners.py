"""The owners of real jobs: each process's ledger, their sum, and memory that is not given back."""

import subprocess
import sys

import pytest
from support.programs import MIB, PRELUDE, rss_alone

from devprof import api

pytestmark = pytest.mark.compiler

WORKERS = (
    PRELUDE
    + """
static char table[4 << 20];
static void *frames(void) { return memset(malloc(24 << 20), 1, 24 << 20); }
static void *scratch(void) { return memset(malloc(10 << 20), 1, 10 << 20); }
int main(int argc, char **argv) {
  memset(table, 1, sizeof table);
  void *volatile kept = frames();
  for (int i = 0; i < 2; i++)
    if (!fork()) return kept = scratch(), usleep(atoi(argv[1]) * 1000), 0;
  while (wait(NULL) > 0) {}
}"""
)
ARENAS = (
    PRELUDE
    + """
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all;
static void *volatile kept, *rows[2000];
__attribute__((noinline)) static void keep_result(void) { kept = memset(malloc(5000), 1, 5000); }
static void *serve(void *unused) {
  kept = malloc(8);
  pthread_barrier_wait(&all);
  pthread_mutex_lock(&turn);
  for (int i = 0; i < 2000; i++) memset(rows[i] = malloc(4000), 1, 4000);
  keep_result();
  for (int i = 0; i < 2000; i++) free(rows[i]);
  pthread_mutex_unlock(&turn);
  pthread_barrier_wait(&all);
  return unused;
}
int main(void) {
  pthread_t threads[4];
  pthread_barrier_init(&all, 0, 4);
  for (int i = 0; i < 4; i++) pthread_create(threads + i, 0, serve, 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
  say_rss();
}"""
)
HOLES = (
    PRELUDE
    + """
#include <malloc.h>
static void *volatile kept, *rows[400];
__attribute__((noinline)) static void log_entry(void) { kept = memset(malloc(100), 1, 100); }
int main(int argc, char **argv) {
  for (int i = 0; i < 400; i++) memset(rows[i] = malloc(60000), 1, 60000), i % 20 == 19 ? log_entry() : (void)0;
  for (int i = 0; i < 400; i++) free(rows[i]);
  if (argc > 1) malloc_trim(0);
  say_rss();
}"""
)
TOP = PRELUDE + "int main(void) { free(fill(16)); free(fill(15)); say_rss(); }"
PYTHON_ARENAS = """kept, rows = [], []
for i in range(400000):
    rows.append((i + 0.5, i))
    if i % 2000 == 0: kept.append(bytes(400))
    if i % 100 == 0: kept.append((0.5, i, i))
del rows
import time; time.sleep(60)
"""


def measure(program, here, tmp_path, *arguments, **options):
    request = api.make_request(program, arguments=list(map(str, arguments)), **options)
    (result,) = api.flash_and_measure(request, here, out=tmp_path / "run").results
    check_sum(result)
    return result


def check_sum(result):
    sizes = [owner.bytes for owner in result.owners if owner.bytes is not None]
    assert sum(sizes) == result.job.total_bytes and min(sizes) >= 0


def mib_of(result):
    return {owner.name: round((owner.bytes or 0) / MIB) for owner in result.owners}


def test_each_process_of_a_script_has_its_ledger_and_shared_pages_have_one_owner(compile_c, here, tmp_path):
    script = tmp_path / "run.sh"
    script.write_text(f"#!/bin/sh\n{compile_c(WORKERS)} 400\necho done\n")
    script.chmod(0o755)
    result = measure(script, here, tmp_path)
    assert list(mib_of(result).items())[:3] == [("frames", 24), ("scratch", 20), ("static table", 4)]
    # Other programs on this machine can add a little to the total, but not as much as any of the three.
    assert result.owners[1].process == "2 processes" and mib_of(result).get("unexplained", 0) < 4
    _, parent, *workers = ({row.id: round(row.bytes / MIB) for row in one.ledger} for one in result.processes)
    assert parent["other-heap"] == 24
    assert [(rows["other-heap"], rows["inherited"], rows["unexplained"]) for rows in workers] == [(10, 24, 0)] * 2


def test_the_owners_of_an_attached_job_add_up_too(compile_c, here, tmp_path):
    with subprocess.Popen([compile_c(WORKERS), "2500"]) as running:
        (result,) = api.attach(running.pid, here, duration=1, out=tmp_path / "run").results
    check_sum(result)
    assert result.job.total_bytes > 48 * MIB and mib_of(result).get("unexplained", 0) < 2


def test_a_large_block_has_its_stack_however_many_there_are(compile_c, here, tmp_path):
    source = """
    static void *volatile kept;
    #define WAY(name) __attribute__((noinline)) static void name(unsigned path) { kept = 0; walk(path); kept = 0; }
    static void walk(unsigned path);
    WAY(left) WAY(right)
    static void walk(unsigned path) { if (path < 2) kept = malloc(20); else (path & 1 ? left : right)(path / 2); }
    __attribute__((noinline)) static void load_table(void) { kept = fill(20); }
    int main(void) { for (unsigned i = 1 << 18; i < 1 << 19; i++) walk(i); load_table(); kept = 0; }"""
    result = measure(compile_c(PRELUDE + source), here, tmp_path)
    assert result.has("stacks-cut") and next(iter(mib_of(result).items())) == ("fill", 20)
    assert "main;load_table;fill " in api.report(tmp_path / "run", "folded")


def cause_and_cure(result, cause):
    (finding,) = [finding for finding in result.findings if finding.code == "not-given-back"]
    causes = [one for one in result.unreturned if one.cause == cause]
    assert finding.bytes == sum(one.bytes for one in causes)
    return causes, finding


def test_each_threads_arena_is_named_with_its_pin_and_the_cure_works(compile_c, here, tmp_path, monkeypatch):
    program = compile_c(ARENAS)
    result = measure(program, here, tmp_path)
    arenas, finding = cause_and_cure(result, "thread-arena")
    assert [(round(one.bytes / MIB), one.pinned_by[0].function) for one in arenas] == [(8, "keep_result")] * len(arenas)
    assert len(arenas) >= 3 and "MALLOC_ARENA_MAX=1 " in finding.message
    before = rss_alone(program)
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    assert before - rss_alone(program) == pytest.approx(3 * 8_000_000, rel=0.1)


def test_holes_at_the_end_are_named_with_their_pin_and_the_cure_gives_them_back(compile_c, here, tmp_path):
    program = compile_c(HOLES)
    (holes,), finding = cause_and_cure(measure(program, here, tmp_path), "holes")
    assert holes.pinned_by[0].function == "log_entry" and "malloc_trim(0)" in finding.message
    assert holes.bytes == pytest.approx(rss_alone(program) - rss_alone(program, "trim"), rel=0.05)


def test_so_is_the_top_of_the_heap(compile_c, here, tmp_path, monkeypatch):
    program = compile_c(TOP)
    (top,), finding = cause_and_cure(measure(program, here, tmp_path), "heap-top")
    before = rss_alone(program)
    monkeypatch.setenv(*next(word for word in finding.message.split() if "=" in word).split("="))
    assert top.bytes == pytest.approx(before - rss_alone(program), rel=0.05)


def test_so_are_pythons_arenas(here, tmp_path):
    (tmp_path / "app.py").write_text(PYTHON_ARENAS)
    result = measure(sys.executable, here, tmp_path, tmp_path / "app.py", duration=3)
    (arenas,), _ = cause_and_cure(result, "python-arenas")
    assert arenas.bytes == pytest.approx(400000 * (64 + 32 + 32), rel=0.1)
    assert arenas.pinned_by[0].source in ("app.py:3", "app.py:4", "app.py:5")
