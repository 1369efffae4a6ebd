"""Threads' stacks in the ledger, however a C library lays them out."""

import contextlib
import mmap

import pytest
from support.cli import ledger, measure
from support.programs import KIB, MIB, PRELUDE

pytestmark = pytest.mark.compiler

THREADS, USED = 6, 512 * KIB
# The threads are all deep in their stacks when RSS peaks. Half of them are running then, and half wait.
PROGRAM = (
    PRELUDE
    + f"enum {{ THREADS = {THREADS}, USED = {USED}, STACK = 1 << 20, PAGE = 4096 }};"
    + """
#include <sched.h>
static volatile int ready, done;
static void *work(void *waits) {
  volatile char frame[USED];
  for (int i = 0; i < USED; i += PAGE) frame[i] = 1;
  __sync_fetch_and_add(&ready, 1);
  while (!done && !ENDS_EARLY) waits ? usleep(200000) : sched_yield();
  return NULL;
}
static char *map(int access, int flags) {
  return mmap(NULL, STACK + PAGE, access, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}
static void lay_out(pthread_attr_t *attributes) { char *block = NULL; LAYOUT; (void)block; }
int main(void) {
  pthread_t threads[THREADS];
  for (long i = 0; i < THREADS; i++) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK);
    lay_out(&attributes);
    if (pthread_create(&threads[i], &attributes, work, (void *)(i % 2))) return 1;
  }
  while (ready < THREADS) usleep(1000);
  usleep(20000);
  free(fill(4));
  done = 1;
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}"""
)
USE = "pthread_attr_setstack(attributes, block + PAGE, STACK)"
BY_SYSTEM_CALL = "(char *)syscall(SYS_mmap, 0, STACK + PAGE, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0)"
# Kernels before 6.13 refuse MADV_GUARD_INSTALL, which leaves the threads themselves as the only sign.
AS_GLIBC_2_42 = f"block = {BY_SYSTEM_CALL}; madvise(block, PAGE, 102); {USE}"
LAYOUTS = {
    "guards within one mapping, as in glibc 2.42": AS_GLIBC_2_42,
    "through mmap, as in glibc 2.17": f"block = map(3, MAP_STACK); mprotect(block, PAGE, PROT_NONE); {USE}",
    "the program's own mappings": f"block = map(3, 0); {USE}",
    "no guards": "pthread_attr_setguardsize(attributes, 0)",
}


def has_guard_pages():
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page, contextlib.suppress(OSError):
        page.madvise(102)
        return True
    return False


def build(compile_c, layout, *flags, ends_early=False, **options):
    macros = [f"-DLAYOUT={layout}", f"-DENDS_EARLY={ends_early:d}", "-include", "sys/syscall.h"]
    return compile_c(PROGRAM, *macros, *flags, **options)


def assert_stacks_are_known(result):
    rows = ledger(result)
    assert THREADS * USED <= rows["stacks"] < THREADS * (USED + 32 * KIB) + 256 * KIB
    assert abs(rows["unexplained"]) < 64 * KIB and "direct anonymous mappings" not in rows


@pytest.mark.parametrize("layout", LAYOUTS)
def test_stacks_of_every_layout(compile_c, here, layout):
    result = measure(build(compile_c, LAYOUTS[layout]), "-t", here)
    assert_stacks_are_known(result)
    assert result["heap"]["mapped_peak_bytes"] < MIB or layout == "the program's own mappings"


@pytest.mark.skipif(not has_guard_pages(), reason="MADV_GUARD_INSTALL needs Linux 6.13")
@pytest.mark.parametrize(("flags", "ends_early"), [([], True), (["-static"], False)])
def test_guard_pages_tell_the_stacks_of_ended_threads_and_of_a_program_without_hooks(
    compile_c, here, flags, ends_early
):
    assert_stacks_are_known(measure(build(compile_c, AS_GLIBC_2_42, *flags, ends_early=ends_early), "-t", here))
