"""Programs that allocate or end in their own way run as they do alone, and get a true figure or none."""

from ctypes.util import find_library

import pytest
from support.cli import codes, finding, ledger, measure, sizes
from support.programs import KIB, MIB, PRELUDE
from support.projects import edit, example_copy

pytestmark = pytest.mark.compiler

ALLOCATORS = {
    "jemalloc": "libjemalloc.so.2",
    "tcmalloc": "libtcmalloc_minimal.so.4",
    "mimalloc": find_library("mimalloc"),
}

TEN_VECTORS_IN_TURN = """
#include <vector>
struct alignas(64) Line { char bytes[64]; };
int main() {
  for (int i = 0; i < 10; i++) {
    std::vector<char> bytes(4 << 20, 1);
    std::vector<Line> lines(1 << 14);
    delete[] new char[1 << 20];
  }
}"""

OWN_OPERATORS = """
#include <cstdlib>
#include <new>
void *operator new(std::size_t size) {
  long *block = static_cast<long *>(std::malloc(size + 16));
  *block = 77;
  return block + 2;
}
void operator delete(void *address) noexcept {
  long *block = static_cast<long *>(address) - 2;
  if (address && *block != 77) std::abort();
  if (address) std::free(block);
}"""
USES_OPERATORS = """
#include <new>
int main() {
  for (int i = 0; i < 5; i++) {
    char *volatile many = new char[3 << 20]();
    long *volatile one = new (std::nothrow) long;
    delete[] many;
    delete one;
  }
}"""

OWN_MALLOC = """
#include <string.h>
static char pool[32 << 20];
static size_t used;
void *malloc(size_t size) { used += (size + 15) & ~15ul; return pool + used - ((size + 15) & ~15ul); }
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *old, size_t size) { return old ? memmove(malloc(size), old, size) : malloc(size); }
void free(void *address) {}
int main(void) { memset(malloc(20 << 20), 1, 20 << 20); }"""


def main(body):
    return f"{PRELUDE} int main(int argc, char **argv) {{ {body} }}"


def all_findings(result):
    return " ".join(item["message"] for item in result["findings"])


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_another_allocators_delete_is_seen(compile_c, here, allocator):
    flags = ("-O0", "-std=c++17", "-Wl,--no-as-needed", f"-l:{ALLOCATORS[allocator]}")
    heap = measure(compile_c(TEN_VECTORS_IN_TURN, *flags, compiler="g++"), "-t", here)["heap"]
    assert 6 * MIB <= heap["peak_bytes"] < 6 * MIB + 200 * KIB


def test_an_allocators_own_entry_points_are_seen(compile_c, here):
    source = """#include <jemalloc/jemalloc.h>
    int main(void) {
      for (int i = 0; i < 10; i++) {
        sdallocx(malloc(2 << 20), 2 << 20, 0);
        dallocx(rallocx(mallocx(1 << 20, 0), 5 << 20, 0), 0);
      }
    }"""
    heap = measure(compile_c(source, "-ljemalloc"), "-t", here)["heap"]
    assert 5 * MIB <= heap["peak_bytes"] < 5 * MIB + 200 * KIB


@pytest.mark.parametrize("flags", [(), ("-s",)])
def test_an_allocator_inside_the_program_gives_no_heap_and_the_reason(compile_c, here, flags):
    result = measure(compile_c(OWN_MALLOC, *flags), "-t", here)
    assert 20 * MIB < result["job"]["rss_bytes"] < 23 * MIB and ledger(result)
    assert result["heap"] is None and result["job"]["heap_bytes"] is None
    assert "malloc of its own" in all_findings(result)


@pytest.mark.parametrize("where", ["program", "library"])
def test_a_programs_own_operators_are_respected(compile_c, here, where):
    if where == "program":
        binary = compile_c(OWN_OPERATORS + USES_OPERATORS, compiler="g++")
    else:
        library = compile_c(OWN_OPERATORS, "-shared", "-fPIC", compiler="g++", name="libown.so")
        binary = compile_c(USES_OPERATORS, library, compiler="g++")
    result = measure(binary, "-t", here)
    assert 3 * MIB <= result["heap"]["peak_bytes"] < 3 * MIB + 100 * KIB


def test_a_project_with_its_own_operators(here, tmp_path):
    project = example_copy(tmp_path / "own")
    with (project / "mains/main.cpp").open("a") as source:
        source.write(OWN_OPERATORS)
    result = measure(project, "-t", here)
    assert sizes(result, "measured") == sizes(result, "estimated") != {}
    assert result["status"] == "ok" and "measured-alone" not in codes(result)


def test_a_project_whose_makefile_links_statically(here, tmp_path):
    project = example_copy(tmp_path / "static")
    edit(project / "Makefile", "\nclean:", "\nLDFLAGS += -static\nclean:")
    result = measure(project, "-t", here)
    assert (result["status"], result["build"]["runtime"]) == ("ok", "static")
    assert sizes(result, "measured") == sizes(result, "estimated") != {}


def test_a_sanitizer_build_has_rss_and_no_heap(compile_c, here):
    result = measure(compile_c(main("free(fill(20));"), "-fsanitize=address"), "-t", here)
    assert (result["status"], result["heap"]) == ("ok", None) and "sanitizer" in all_findings(result)
    assert result["job"]["rss_bytes"] > 20 * MIB and ledger(result)


def test_the_heaps_peak_keeps_its_sites_when_rss_peaks_later(compile_c, here):
    source = (
        PRELUDE
        + """
    __attribute__((noinline)) void *piece(void) { return memset(malloc(10000), 1, 10000); }
    int main(void) {
      static void *pieces[2000];
      for (int i = 0; i < 2000; i++) pieces[i] = piece();
      void *keeps_the_top = malloc(10000);
      for (int i = 0; i < 2000; i++) free(pieces[i]);
      printf("%f %p", 1.5, keeps_the_top);
    }"""
    )
    top = measure(compile_c(source), "-t", here)["heap"]["sites"][0]
    # The blocks are counted once 64 KiB have been freed.
    assert (top["function"], top["bytes"]) == ("piece", pytest.approx(20_000_000, abs=64 * KIB))


def test_a_thread_stack_that_is_gone_at_the_end_is_anonymous(compile_c, here):
    source = (
        PRELUDE
        + """
    static void *work(void *unused) { char big[30 << 20]; return memset(big, 1, sizeof big) == unused ? big : 0; }
    int main(void) {
      pthread_attr_t attributes;
      pthread_t thread;
      pthread_attr_init(&attributes);
      pthread_attr_setstacksize(&attributes, 64 << 20);
      pthread_create(&thread, &attributes, work, 0);
      return pthread_join(thread, 0);
    }"""
    )
    result = measure(compile_c(source, "-w"), "-t", here)
    assert result["job"]["anonymous_bytes"] > 29 * MIB
    assert result["rss"]["anonymous_bytes"] > 29 * MIB


def test_more_records_than_a_capture_holds_do_not_lose_the_peak(compile_c, here):
    source = "#include <devprof.h>\n" + main("""
    static char name[1000];
    memset(name, 'n', 900);
    for (int i = 0; i < 20000; i++) {
      sprintf(name + 900, "%d", i);
      devprof_buffer(name, malloc(1000), 1000);
    }""")
    result = measure(compile_c(source), "-t", here)
    assert result["heap"]["peak_bytes"] == 20_000_000 and "records-cut" in codes(result)


def test_quick_exit_is_an_end(compile_c, here):
    result = measure(compile_c(main("fill(5); quick_exit(0);")), "-t", here)
    assert (result["heap"]["peak_bytes"], result["heap"]["complete"]) == (5 * MIB, True)


def test_a_go_program_is_known_by_its_section(compile_c, here):
    marked = '__attribute__((section(".go.buildinfo"), used)) static char info[32] = "Go";\n' + main("fill(9);")
    result = measure(compile_c(marked), "-t", here)
    assert result["heap"] is None and "written in Go" in all_findings(result)
    assert "did not reach its end" not in all_findings(result) and result["job"]["rss_bytes"] > 9 * MIB


def test_an_exec_that_drops_the_hooks_is_given_as_the_reason(compile_c, here):
    body = 'char *none[] = {0}; if (argc == 1) execle(argv[0], argv[0], "x", NULL, none); fill(20);'
    result = measure(compile_c(main(body)), "-t", here)
    assert "did not reach its end" not in all_findings(result).lower()
    assert "process-sampled" in codes(result) and result["job"]["heap_bytes"] is None
    assert result["job"]["rss_bytes"] > 19 * MIB


@pytest.mark.parametrize(("flags", "runs", "code"), [(("--rerun",), 2, "fails-alone"), ((), 1, "not-run-alone")])
def test_a_crash_is_tried_alone_only_on_request(compile_c, here, tmp_path, flags, runs, code):
    binary = compile_c(main(f'fputc(65, fopen("{tmp_path}/runs", "a")); fflush(0); abort();'))
    result = measure(binary, "-t", here, *flags, code=5)
    assert result["status"] == "crashed" and code in codes(result)
    assert len((tmp_path / "runs").read_text()) == runs


def test_a_crash_that_the_hooks_cause_stands_and_can_be_avoided(compile_c, here):
    binary = compile_c(main('if (getenv("LD_PRELOAD")) abort(); fill(8);'))
    result = measure(binary, "-t", here, "--rerun", code=5)
    assert result["status"] == "crashed" and "--no-hooks" in finding(result, "measured-alone")["message"]
    result = measure(binary, "-t", here, "--no-hooks")
    assert result["heap"] is None
    assert result["job"]["rss_bytes"] > 8 * MIB - 512 * KIB
