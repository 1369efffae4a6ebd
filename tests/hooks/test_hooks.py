"""Programs that make known allocations, measured through the preloaded hooks."""

import platform
import re
import shutil
import subprocess

import pytest
from support.cli import codes, devprof, finding, ledger, measure, sizes
from support.programs import MIB, PRELUDE

from devprof.build import firmware

pytestmark = pytest.mark.compiler

INCLUDES = "".join(
    f"#include <{name}.h>\n"
    for name in ("devprof", "malloc", "pthread", "stdio", "stdlib", "string", "sys/mman", "sys/wait", "unistd")
)

# Huge pages are turned off, since they would round its resident bytes up.
SPIKE = (
    INCLUDES
    + """#include <sys/prctl.h>
int main(void) {
  if (prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)) return 1;
  char *a = malloc(32 << 20), *b = memalign(64, 4 << 20);
  char *c = mmap(0, 16 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(a, 1, 8 << 20), memset(b, 1, 4 << 20), memset(c, 1, 16 << 20);
  free(a), free(b), munmap(c, 16 << 20);
}"""
)

STRESS = (
    INCLUDES
    + """
static void *_Atomic shared[64];
static pthread_barrier_t barrier;
static void *work(void *seed) {
  unsigned state = (unsigned long)seed;
  for (int i = 0; i < 40000; i++) {
    size_t size = rand_r(&state) % 2000 + 1;
    void *fresh = i % 3 ? malloc(size) : realloc(calloc(1, 8), size);
    free(__atomic_exchange_n((void **)&shared[rand_r(&state) % 64], fresh, __ATOMIC_ACQ_REL));
  }
  pthread_barrier_wait(&barrier);
  free(__atomic_exchange_n((void **)&shared[(unsigned long)seed * 2], 0, __ATOMIC_ACQ_REL));
  free(__atomic_exchange_n((void **)&shared[(unsigned long)seed * 2 + 1], 0, __ATOMIC_ACQ_REL));
  void *held = malloc(100000);
  pthread_barrier_wait(&barrier);
  free(held);
  return 0;
}
int main(void) {
  pthread_t threads[32];
  pthread_barrier_init(&barrier, 0, 32);
  for (unsigned long i = 0; i < 32; i++) pthread_create(&threads[i], 0, work, (void *)i);
  for (int i = 0; i < 32; i++) pthread_join(threads[i], 0);
}"""
)


def test_a_brief_peak_is_caught_and_explained(compile_c, here):
    result = measure(compile_c(SPIKE), "-t", here, "--deep")
    rows = ledger(result)
    assert (result["heap"]["peak_bytes"], result["heap"]["mapped_peak_bytes"]) == (36 * MIB, 16 * MIB)
    assert rows["direct anonymous mappings"] == 16 * MIB
    assert 12 * MIB <= rows["other heap"] <= 12 * MIB + 8192
    assert 28 * MIB < result["rss"]["peak_bytes"] < 31 * MIB
    assert abs(result["rss"]["control_peak_bytes"] - result["rss"]["peak_bytes"]) < 3 * MIB
    assert rows["devprof hooks"] < 320 << 10 and abs(rows["unexplained"]) < 32 << 10
    assert (result["heap"]["sites"][0]["function"], result["heap"]["sites"][0]["source"].rpartition("/")[2]) == (
        "main",
        "program.c:13",
    )


def test_a_peak_that_only_slight_releases_follow_is_exact(compile_c, here):
    """Once snapshots have taken long they are put off, but the readings are not. An older kernel's cost time too."""
    source = """
    static void *page_run(void) {
      return memset(mmap(0, 1 << 17, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 1 << 17);
    }
    int main(void) {
      for (int i = 0; i < 100; i++) fill(1), munmap(page_run(), 1 << 17);
      void *last[] = {page_run(), page_run(), page_run(), page_run()};
      say_rss();
      for (int i = 0; i < 4; i++) munmap(last[i], 1 << 17);
    }"""
    result = measure(compile_c(PRELUDE + source), "-t", here)
    rss = int(re.search(r"Rss: +(\d+)", result["run"]["output"])[1]) << 10
    is_status_exact = tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (6, 16)
    assert rss - (0 if is_status_exact else rss // 128) <= result["rss"]["peak_bytes"] < rss + (256 << 10)
    assert 0 <= ledger(result)["unexplained"] < rss / 64


def test_huge_pages_count_as_the_kernel_counts_them(compile_c, here):
    source = """
    int main(void) {
      char *pages = mmap(0, 16 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      char *aligned = pages + (-(size_t)pages & ((2 << 20) - 1));
      madvise(aligned, 8 << 20, MADV_HUGEPAGE);
      for (int at = 0; at < 8 << 20; at += 2 << 20) aligned[at] = 1;
      say_rss();
    }"""
    result = measure(compile_c(PRELUDE + source), "-t", here)
    huge_bytes = int(re.search(r"AnonHugePages: +(\d+)", result["run"]["output"])[1]) << 10
    if huge_bytes != 8 * MIB:
        pytest.skip("the kernel did not give four huge pages")
    assert result["rss"]["huge_page_bytes"] == ledger(result)["direct anonymous mappings"] == huge_bytes


def test_a_static_program_has_rss_and_no_heap(compile_c, here):
    result = measure(compile_c(SPIKE, "-static"), "-t", here)
    assert result["heap"] is None
    assert "statically" in finding(result, "heap-not-tracked")["message"]
    assert ledger(result)["anonymous mappings"] >= 28 * MIB


def test_every_allocator_is_counted_and_sees_the_same_size(compile_c, here):
    source = (
        INCLUDES
        + """#include <new>
    struct alignas(256) Wide { char c[256]; };
    int main() {
      void *p;
      devprof_phase("all");
      void *blocks[] = {malloc(1), calloc(2, 5), realloc(malloc(7), 100), memalign(64, 1000),
                        aligned_alloc(64, 6400), valloc(20000), reallocarray(0, 3, 10000), strdup("four"),
                        new char[200000], new (std::nothrow) int, new Wide[3], new Wide, pvalloc(5000)};
      if (realloc(blocks[2], size_t(-1) / 2)) return 1;  // it fails, so the block stays
      if (posix_memalign(&p, 32, 400000)) return 1;
      devprof_phase("after");
      for (void *block : blocks) printf("%zu ", malloc_usable_size(block));
      try { p = new char[size_t(1) << 60]; } catch (const std::bad_alloc &) { puts("refused"); }
    }"""
    )
    program = compile_c(source, "-w", compiler="g++")
    result = measure(program, "-t", here)
    phases = {phase["name"]: phase for phase in result["heap"]["phases"]}
    assert (
        phases["all"]["heap_bytes"] - phases["main"]["heap_bytes"]
        == 1 + 10 + 100 + 1000 + 6400 + 20000 + 30000 + 5 + 200000 + 4 + 768 + 256 + 8192 + 400000
    )
    unhooked, hooked = subprocess.check_output([program], text=True).split(), result["run"]["output"].split()
    unaligned = (0, 1, 2, 6, 7, 8, 9, -1)  # the usable size of an aligned block varies with its address
    assert [unhooked[i] for i in unaligned] == [hooked[i] for i in unaligned]
    assert min(int(unhooked[12]), int(hooked[12])) >= 8192  # pvalloc gives whole pages


def test_many_threads_leave_exact_totals(compile_c, here):
    result = measure(compile_c(STRESS), "-t", here)
    heap = result["heap"]
    assert heap["at_exit"] == []
    assert heap["allocations"] - 32 * (40000 + 13334 + 1) in range(32, 40)  # and the C library's block for each thread
    assert 3_200_000 < heap["peak_bytes"] < 3_200_000 + 32 * 512
    assert abs(ledger(result)["unexplained"]) < result["rss"]["peak_bytes"] / 50


def test_the_hooks_under_the_undefined_behaviour_sanitizer(compile_c, tmp_path):
    sources = [
        *firmware.source_folder().glob("hooks/*.c"),
        *firmware.source_folder().glob("arch/*.c"),
        *firmware.source_folder().glob("project/*.c"),
        *(p for p in firmware.source_folder().glob("common/*.c") if p.stem != "freestanding"),
    ]
    flags = ["-D_GNU_SOURCE", "-fsanitize=undefined,bounds-strict", "-fno-sanitize-recover=all"]
    environment = {"DEVPROF_CAPTURE": str(tmp_path / "capture"), "DEVPROF_PEAK": str(tmp_path / "peak")}
    done = subprocess.run([compile_c(STRESS, *flags, *sources)], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "devprof: end " in (tmp_path / "capture").read_text()


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_the_block_table_under_sanitizers(compile_c, sanitizer):
    """The table is driven directly, since these sanitizers replace malloc themselves."""
    source = """#include <pthread.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include "hooks/hooks.h"
    struct dp_session dp_session;
    static struct dp_process_slot slot;
    void dp_watch_rss(size_t releasing) {}
    void dp_slot_change_heap(ptrdiff_t change) { (void)change; }
    void dp_lock_wait(int *lock) { while (__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE)) sched_yield(); }
    void dp_slot_add_overhead(ptrdiff_t total, size_t shared) {}
    void dp_region_replace(struct dp_region *region, void *base, size_t size) { abort(); }
    bool dp_region_enlarge(struct dp_region *region, size_t size) {
      region->base = realloc(region->base, size);
      memset((char *)region->base + region->size, 0, size - region->size);
      return region->size = size; }
    static pthread_barrier_t barrier;
    static void *work(void *number) {
      struct dp_block block;
      for (uintptr_t i = 1; i <= 5000; i++) {
        uintptr_t address = i % 5 << 26 | (i * 8 + (uintptr_t)number) << 4;
        dp_blocks_add(&(struct dp_block){address, 100, DP_COUNTERS_IN_A_SHEET + dp_shard_of(address)});
      }
      pthread_barrier_wait(&barrier);
      for (uintptr_t i = 1; i <= 5000; i++)
        if (!dp_blocks_remove(i % 5 << 26 | (i * 8 + (uintptr_t)number) << 4, &block)) abort();
      return 0;
    }
    int main(void) {
      pthread_t threads[8];
      struct dp_heap heap;
      struct dp_profile *profile = dp_session.peak.profile = calloc(1, DP_PROFILE_BYTES);
      dp_session.peak.slot = &slot;
      dp_session.peak.page_size = 4096;
      pthread_barrier_init(&barrier, 0, 8);
      for (uintptr_t i = 0; i < 8; i++) pthread_create(&threads[i], 0, work, (void *)i);
      for (int i = 0; i < 8; i++) pthread_join(threads[i], 0);
      dp_blocks_mark(&heap);
      uint64_t at_peak = 0;
      for (int i = 0; i < 5; i++) at_peak += dp_counter_at(profile, DP_COUNTERS_IN_A_SHEET + i)->at_peak % DP_BLOCK;
      printf("%lu %lu %lu", heap.peak, heap.live, at_peak);
    }"""
    folder = firmware.source_folder()
    program = compile_c(source, f"-fsanitize={sanitizer}", "-D_GNU_SOURCE", f"-I{folder}", folder / "hooks/blocks.c")
    done = subprocess.run(["setarch", "-R", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("4000000 0 4000000", "")


def test_the_public_header(compile_c, here, tmp_path):
    source = (
        INCLUDES
        + """
    static char table[1 << 18];
    int main(void) {
      devprof_phase("init");
      devprof_announce(1 << 20);
      char *arena = aligned_alloc(4096, 1 << 20);
      memset(arena, 1, 1 << 20), memset(table, 1, sizeof table);
      devprof_buffer("used", arena, 1 << 18);
      devprof_buffer("idle", arena + (1 << 18), 3 << 18);
      devprof_phase("run");
      devprof_layer("only");
      memset(arena, 2, (1 << 18) + 4096);
      devprof_phase("done");
      puts("arena: 1,024 KiB");
    }"""
    )
    program = compile_c(source, "-Wall", "-Wextra", "-Werror", "-std=c99", "-D_GNU_SOURCE")
    assert subprocess.check_output([program]) == b"arena: 1,024 KiB\n"
    (estimate := tmp_path / "e.json").write_text(
        '{"buffers": [{"name": "used", "bytes": 262144}, {"name": "idle", "bytes": 786432}]}'
    )
    result = measure(program, "-t", here, "--deep", "--estimate", estimate)
    assert sizes(result, "touched") == {"used": 1 << 18, "idle": 4096}
    assert sizes(result, "resident") == sizes(result, "measured") == sizes(result, "estimated")
    assert (result["announced"]["bytes"], result["layers"][0]["name"], result["savings"][0]["name"]) == (
        MIB,
        "only",
        "idle",
    )
    assert ledger(result)["static table"] == 1 << 18
    estimate.write_text('{"buffers": [{"name": "used", "bytes": 1}]}')
    assert finding(measure(program, "-t", here, "--estimate", estimate, code=1), "estimate-mismatch")["buffers"] == [
        "used"
    ]
    silent = compile_c(source, "-DDEVPROF_DISABLE", name="silent")
    assert (
        measure(silent, "-t", here, "--announce-pattern", r"arena: ([\d,]+)", "--announce-unit", "KiB")["announced"][
            "bytes"
        ]
        == MIB
    )


def test_the_ledger_and_heap_are_those_of_the_first_process_after_its_last_exec(compile_c, here):
    source = (
        INCLUDES
        + """
    int main(int argc, char **argv) {
      if (argc == 1) { memset(malloc(1000), 1, 1000); execl(argv[0], argv[0], "again", NULL); }
      if (!fork()) { memset(malloc(20 << 20), 1, 20 << 20); exit(0); }
      wait(0);
      memset(malloc(77), 1, 77);
      _exit(0);
    }"""
    )
    result = measure(compile_c(source), "-t", here)
    assert result["heap"]["peak_bytes"] == 77
    assert {"exec", "child-processes"} <= codes(result)
    assert result["rss"]["peak_bytes"] < 5 * MIB


def test_memory_that_is_only_read_is_not_resident(compile_c, here):
    result = measure(
        compile_c(
            INCLUDES
            + (
                "int main(void) { char *p = calloc(8, 1 << 20); int s = 0; for (int i = 0; i < 8 << 20; i += 4096) s "
                "+= p[i]; free(p); return s; }"
            )
        ),
        "-t",
        here,
    )
    rows = ledger(result)
    assert rows["other heap"] < 3 * MIB and abs(rows["unexplained"]) < 32 << 10


@pytest.mark.parametrize(
    "command",
    [
        ["xz", "-1", "-k", "data"],
        [
            "sqlite3",
            ":memory:",
            "select count(*) from (select randomblob(900) b from generate_series(1, 3000) order by b)",
        ],
    ],
    ids=lambda c: c[0],
)
def test_the_peak_heap_is_massifs(tmp_path, here, command):
    (tmp_path / "data").write_bytes(bytes(range(256)) * 200)
    result = measure(shutil.which(command[0]), "-t", here, "--", *command[1:], cwd=tmp_path)
    assert not (tmp_path / "data.xz").exists()
    subprocess.run(
        ["valgrind", "-q", "--tool=massif", "--peak-inaccuracy=0", "--massif-out-file=massif", *command],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    massif = max(map(int, re.findall(r"mem_heap_B=(\d+)", (tmp_path / "massif").read_text())))
    assert result["heap"]["peak_bytes"] == pytest.approx(massif, rel=0.01)
    assert abs(ledger(result)["unexplained"]) < result["rss"]["peak_bytes"] / 50


def test_buffers_that_overlap_are_counted_once(compile_c, here, tmp_path):
    source = (
        INCLUDES
        + """
    int main(void) {
      devprof_phase("init");
      devprof_announce(1 << 20);
      char *arena = aligned_alloc(4096, 1 << 20);
      memset(arena, 1, 1 << 20);
      devprof_buffer("arena", arena, 1 << 20);
      devprof_buffer("first", arena, 1 << 19);
      devprof_buffer("second", arena + (1 << 18), 1 << 19);
      devprof_phase("run");
      memset(arena, 2, (1 << 18) + 4096);
      devprof_phase("done");
    }"""
    )
    result = measure(compile_c(source), "-t", here, "--deep", "--out", tmp_path / "run")
    assert sizes(result, "measured") == {"arena": MIB, "first": MIB // 2, "second": MIB // 2}
    assert sizes(result, "resident") == sizes(result, "measured")
    assert sizes(result, "touched") == {"arena": MIB // 4 + 4096, "first": MIB // 4 + 4096, "second": 4096}
    assert finding(result, "never-touched")["bytes"] == MIB * 3 // 4 - 4096
    assert ledger(result)["named buffers"] == MIB
    assert "announcement-incomplete" not in codes(result)
    text = devprof("report", tmp_path / "run", "--format", "text").stdout
    assert "cover 1,048,576 B" in text and "2,097,152" not in text
