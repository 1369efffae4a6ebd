"""Whole call stacks, in optimised code without frame pointers, and the sites that they name."""

import re
import shutil
import subprocess

import pytest
from support.cli import codes, ledger, measure
from support.emulated import with_own_lock
from support.programs import KIB, MIB, PRELUDE
from support.stacks import measure_stacks, paths_by_size, site_sizes

from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.target import ToolchainSettings
from devprof.target.arch import host_arch

pytestmark = pytest.mark.compiler

# Each function has a frame of another shape, and a block whose size tells which it is.
SHAPES = """
#include <alloca.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#define APART __attribute__((noipa))
void *volatile kept;
volatile int one = 1;
APART void use(volatile void *memory) { *(volatile char *)memory = 1; }
APART void leaf(size_t size) { kept = malloc(size); use(kept); one = 1; }
APART void large_frame(void) { char big[300000]; use(big); leaf(101001); use(big); }
APART void by_alloca(int size) { char *room = alloca(size); use(room); large_frame(); leaf(101002); use(room); }
APART int with_varargs(int count, ...) {
  va_list rest; va_start(rest, count); leaf(101003); count += va_arg(rest, int); va_end(rest); return count;
}
APART double with_floats(double a, double b) { double c = a * b, d = a / b; leaf(101004); return a + b * c - d; }
APART void realigned(int size) { _Alignas(64) char line[64]; char more[size]; use(more); leaf(101005); use(line); }
APART void by_switch(int which) {
  switch (which) {
    case 0: use(kept); break; case 1: leaf(101006); break; case 2: abort(); case 3: one = 3; break;
    case 4: use(&kept); one = 4; break; case 5: one++; break; default: return;
  }
  use(kept); one = 1;
}
APART void tail_called(void) { leaf(101007); one = 1; }
APART void tail_calling(void) { use(kept); tail_called(); }
APART int recursive(int depth) { if (!depth) leaf(101008); else one = recursive(depth - 1); return one; }
APART int compare(const void *a, const void *b) { leaf(101009); return a < b; }
APART void *in_thread(void *unused) { leaf(101010); one = 1; return unused; }
APART void forever(void) { char line[40]; for (;;) { use(line); leaf(101011); exit(0); } }
int main(void) {
  int pair[2] = {1, 2};
  pthread_t thread;
  by_alloca(100 * one); with_varargs(1, 2); with_floats(one, 2); realigned(one); by_switch(one); tail_calling();
  recursive(2); qsort(pair, 2, sizeof *pair, compare);
  pthread_create(&thread, 0, in_thread, 0); pthread_join(thread, 0);
  forever();
  return one;
}"""
PATHS = {
    101001: "main;by_alloca;large_frame;leaf",
    101002: "main;by_alloca;leaf",
    101003: "main;with_varargs;leaf",
    101004: "main;with_floats;leaf",
    101005: "main;realigned;leaf",
    101006: "main;by_switch;leaf",
    101007: "main;tail_calling;tail_called;leaf",
    101008: "main;recursive;recursive;recursive;leaf",
    101010: "in_thread;leaf",
    101011: "main;forever;leaf",
}
ARM = "arm-linux-gnueabihf-gcc"


@pytest.mark.parametrize(
    ("compiler", "flags", "target"),
    [
        ("gcc", "-O2", None),
        ("gcc", "-O0 -g0 -no-pie", None),
        ("aarch64-linux-gnu-gcc", "-O2 -fomit-frame-pointer -mbranch-protection=pac-ret", "aarch64-neon-user"),
        (ARM, "-O2 -funwind-tables", "armv7-neon-user"),
        (ARM, "-O2 -g0", "armv7-neon-user"),  # C has no unwind tables on ARM
        (ARM, "-O0", "armv7-neon-user"),
        (ARM, "-Os -marm", "armv7-neon-user"),
    ],
)
def test_frames_of_every_shape(tmp_path, compile_c, here, compiler, flags, target):
    target = with_own_lock(tmp_path, target) if target else here
    _, stacks = measure_stacks(compile_c(SHAPES, *flags.split(), compiler=compiler), "-t", target)
    paths = paths_by_size(stacks)
    assert {size: paths.get(size) for size in PATHS} == PATHS
    assert paths[101009].startswith("main;") and paths[101009].endswith(";compare;leaf")  # through the C library


APPLICATION = """
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <sys/mman.h>
#include <vector>
#define APART __attribute__((noipa))
void *volatile kept;
APART void *xmalloc(size_t size) { return memset(malloc(size), 1, size); }
APART void *grab(size_t size) { void *block = malloc(size); if (!block) abort(); return block; }
APART void open_microphone() { kept = xmalloc(3000000); }
APART void reserve_upload() { kept = memset(grab(8 << 20), 1, 2 << 20); }
APART void reserve_log() { kept = grab(50000); }
std::vector<float> spectrum;
APART void plan_transform() { spectrum.resize(100000); }
std::map<int, std::string> words;
APART void load_words() { for (int i = 0; i < 1000; i++) words[i].assign(199, 'x'); }
APART void map_scratch() { kept = memset(mmap(0, 16 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 1 << 20); }
int main() { open_microphone(); reserve_upload(); reserve_log(); plan_transform(); load_words(); map_scratch(); }
"""


@pytest.mark.parametrize("debug", ["-g", "-g0"])
def test_a_site_is_named_past_containers_wrappers_and_tail_calls(compile_c, here, debug):
    result, stacks = measure_stacks(compile_c(APPLICATION, "-O2", debug, compiler="g++"), "-t", here)
    heap, sizes = result["heap"], site_sizes(result["heap"]["sites"])
    expected = {"open_microphone": 3000000, "reserve_upload": 8 * MIB, "reserve_log": 50000, "plan_transform": 400000}
    assert (expected | {"load_words": 1000 * (72 + 200)}).items() <= sizes.items()
    assert sum(sizes.values()) == sum(stack["bytes"] for stack in stacks) == heap["peak_bytes"]
    if not result["rss"]["huge_page_bytes"]:
        assert heap["sites"][0]["resident_bytes"] == pytest.approx(2 * MIB, abs=8 * KIB)
        (mapping,) = heap["mappings"]
        assert (mapping["function"], mapping["bytes"], mapping["resident_bytes"]) == ("map_scratch", 16 * MIB, MIB)
        assert [owner["name"] for owner in result["owners"][:2]] == ["open_microphone", "reserve_upload"]
    assert sum(owner["bytes"] for owner in result["owners"]) == result["job"]["total_bytes"]


def test_the_heaps_own_peak_keeps_its_stacks_when_rss_peaks_later(compile_c, here):
    source = (
        PRELUDE
        + """
        static void *volatile kept;
        __attribute__((noipa)) void probe_sizes(void) { kept = malloc(64 << 20); free(kept); }
        __attribute__((noipa)) void decode(void) { kept = memset(malloc(8 << 20), 1, 8 << 20); }
        int main(void) { probe_sizes(); decode(); }"""
    )
    result, stacks = measure_stacks(compile_c(source), "-t", here)
    assert site_sizes(result["heap"]["sites"]) == {"probe_sizes": 64 * MIB}
    held = {stack["path"]: (stack["bytes"], stack["requested_bytes"], stack["resident_bytes"]) for stack in stacks}
    assert held == {"main;probe_sizes": (64 * MIB, 0, 0), "main;decode": (0, 8 * MIB, 8 * MIB)}


def test_the_stacks_at_the_peak_add_up_under_threads(compile_c, here):
    source = (
        PRELUDE
        + """
        static void *work(void *seed) {
          void *alive[500] = {0};
          for (unsigned i = 0, state = (size_t)seed; i < 200000; i++) {
            state = state * 1664525 + 1013904223;
            free(alive[i % 500]);
            alive[i % 500] = state >> 31 ? malloc(state >> 20) : calloc(1, 100);
          }
          return 0;
        }
        int main(void) {
          pthread_t threads[4];
          for (size_t i = 0; i < 4; i++) pthread_create(&threads[i], 0, work, (void *)i);
          for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
        }"""
    )
    result, stacks = measure_stacks(compile_c(source), "-t", here)
    assert sum(stack["bytes"] for stack in stacks) == result["heap"]["peak_bytes"]


PLUGIN = "#include <stdlib.h>\nvoid *volatile kept;\nvoid start(void) {{ void {0}(void); {0}(); kept = 0; }}\n{1}"


def test_a_library_that_takes_an_unloaded_ones_place_has_its_own_names(compile_c, here):
    def plugin(name, body):
        source = PLUGIN.format(name, f"__attribute__((noipa)) void {name}(void) {{ {body} }}")
        return compile_c(source, "-O2", "-shared", "-fPIC", name=f"lib{name}.so")

    first = plugin("first", "kept = malloc(111000);")
    second = plugin("second", "volatile char room[900]; room[0] = 1; kept = malloc(222000); room[1] = 1;")
    host = compile_c(
        """#include <dlfcn.h>
        int main(int argc, char **argv) {
          for (int i = 1; i < argc; i++) {
            void *library = dlopen(argv[i], RTLD_NOW);
            ((void (*)(void))dlsym(library, "start"))();
            dlclose(library);
          }
        }"""
    )
    _, stacks = measure_stacks(host, "-t", here, "--file", first, "--file", second, "--", first.name, second.name)
    paths = paths_by_size(stacks)
    assert (paths[111000], paths[222000]) == ("main;start;first", "main;start;second")


@pytest.mark.parametrize("place", ["program.debug", ".debug/program"])
def test_names_come_from_a_separate_debug_file_of_the_same_build(compile_c, here, tmp_path, place):
    program, debug = compile_c(SHAPES, "-O2"), tmp_path / place
    debug.parent.mkdir(exist_ok=True)
    subprocess.run(["objcopy", "--only-keep-debug", program, debug], check=True)
    subprocess.run(["strip", program], check=True)
    assert paths_by_size(measure_stacks(program, "-t", here)[1])[101007] == PATHS[101007]
    shutil.copy(compile_c(SHAPES, "-O1", name="another"), debug)
    assert "leaf" not in paths_by_size(measure_stacks(program, "-t", here)[1])[101007]


def test_a_program_that_a_script_starts_has_its_stacks(compile_c, here, tmp_path):
    program, script = compile_c(APPLICATION, "-O2", compiler="g++"), tmp_path / "start.sh"
    script.write_text("#!/bin/sh\n./program\necho done\n")
    result, stacks = measure_stacks(script, "--file", program, "-t", here)
    assert result["processes"][1]["sites"][0]["function"] == "reserve_upload"
    largest = max(stacks, key=lambda stack: stack["bytes"])
    assert largest["process"].startswith("program (pid") and largest["path"] == "main;reserve_upload;grab"
    assert [mark["kind"] for mark in result["marks"]] == ["start", "end"]


def test_odd_stacks_and_wrong_tables_do_no_harm(compile_c, here):
    source = (
        PRELUDE
        + r"""
        #include <signal.h>
        #include <sys/syscall.h>
        #include <ucontext.h>
        static void *volatile kept;
        static ucontext_t outside, inside;
        void coroutine(void) { kept = malloc(201001); }
        void on_signal(int signal) { kept = malloc(201002); }
        void lying(void);
        __asm__(".globl lying\n.type lying, @function\nlying: .cfi_startproc\npush %rbp\nxor %ebp, %ebp\n"
                ".cfi_def_cfa %rbp, 16\nmov $201003, %edi\ncall malloc@PLT\n.cfi_def_cfa %rsp, 30000000\n"
                "mov $201004, %edi\ncall malloc@PLT\npop %rbp\nret\n.cfi_endproc\n.size lying, .-lying");
        int main(void) {
          getcontext(&inside);
          inside.uc_stack = (stack_t){mmap(0, 65536, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0, 65536};
          inside.uc_link = &outside;
          makecontext(&inside, coroutine, 0);
          swapcontext(&outside, &inside);
          signal(SIGUSR1, on_signal);
          raise(SIGUSR1);
          lying();
          if (!syscall(SYS_fork)) { kept = malloc(50 << 20); syscall(SYS_exit, 0); }
          wait(0);
        }"""
    )
    result, stacks = measure_stacks(compile_c(source), "-t", here, "--no-rerun")
    paths = paths_by_size(stacks)
    assert [paths[size] for size in (201001, 201002, 201003 + 201004)] == ["coroutine", "on_signal", "lying"]
    assert result["heap"]["peak_bytes"] < MIB  # a child without the C library's handlers is not its parent


def test_a_million_stacks_stay_small_and_add_up(compile_c, here):
    source = (
        PRELUDE
        + """
        static void *volatile kept;
        __attribute__((noipa)) void branch(int depth) {
          if (!depth) { kept = malloc(8); return; }
          branch(depth - 1); kept = 0; branch(depth - 1); kept = 0;
        }
        __attribute__((noipa)) void late(void) { kept = malloc(20 << 20); }
        int main(void) { branch(20); late(); }"""
    )
    result, stacks = measure_stacks(compile_c(source), "-t", here)
    assert "stacks-cut" in codes(result) and paths_by_size(stacks)[20 * MIB] == "main;late"
    assert sum(stack["bytes"] for stack in stacks) == result["heap"]["peak_bytes"] == 28 * MIB
    assert result["rss"]["peak_bytes"] - result["job"]["rss_bytes"] < 24 * MIB + 3 * MIB


def test_a_stack_from_before_the_profile_was_full_stays_whole(compile_c, here):
    source = (
        PRELUDE
        + """
        static void *volatile kept;
        __attribute__((noipa)) void branch(int depth) {
          if (!depth) { free(kept = malloc(8)); kept = 0; return; }
          branch(depth - 1); kept = 0; branch(depth - 1); kept = 0;
        }
        __attribute__((noipa)) void deep(int depth) { depth ? deep(depth - 1) : (void)(kept = malloc(5001)); kept = 0; }
        int main(void) { for (volatile int i = 0; i < 2; i++) deep(70), branch(15); }"""
    )
    result, stacks = measure_stacks(compile_c(source), "-t", here)
    assert "stacks-cut" in codes(result) and paths_by_size(stacks)[2 * 5001] == "main" + 71 * ";deep"


def test_each_of_many_calls_in_one_function_has_one_frame(compile_c, here, tmp_path):
    """Each call is made at two depths of the stack, so that its frame has to be found again."""
    source = f"""{PRELUDE}
        static void *volatile kept;
        __attribute__((noipa)) void calls(int by) {{ kept = alloca(by); {100 * "kept = malloc(1001);"} }}
        int main(void) {{ for (volatile int by = 16; by < 1000; by += 512) calls(by); }}"""
    measure(compile_c(source), "-t", here, "--out", tmp_path / "run")
    (records,) = (tmp_path / "run").glob("*/stacks.txt")
    assert len(re.findall(r"site moment=heap stack=\d+ bytes=2002 ", records.read_text())) == 100


def test_reading_the_unwind_tables_does_not_make_them_resident(compile_c, here):
    padding = "\\n".join([".cfi_undefined %r15"] * 300)  # so that the tables take 600 KB
    functions = "".join(f'void f{n}(void) {{ __asm__("{padding}"); free(malloc(1)); }}\n' for n in range(1000))
    calls = "".join(f"f{n}();" for n in range(1000))
    program = compile_c(f"{PRELUDE}{functions}int main(void) {{ {calls} }}", "-O0", "-g0")
    assert ledger(measure(program, "-t", here))["program static data"] < 200 * KIB


AT_EVERY_OFFSET = """
#include <alloca.h>
#include <stdlib.h>
#define APART __attribute__((noipa))
void *volatile kept;
APART void inner(void) { kept = malloc(8); free(kept); kept = 0; }
APART void outer(void) { inner(); kept = 0; }
APART void lowered(int by) { kept = alloca(by); for (int i = 0; i < 100; i++) outer(); }
int main(void) { for (int by = 16; by <= 8192; by += 16) lowered(by); }
"""


def test_a_frame_that_ends_with_its_page_costs_no_system_call_for_each_block(compile_c, tmp_path):
    """The hooks try a page of the stack with a futex call."""
    hooks = firmware.preload_library(find_toolchain(ToolchainSettings(), host_arch().isa))
    variables = [f"LD_PRELOAD={hooks}", "DEVPROF_UNCHECKED=1", "DEVPROF_CAPTURE=capture", "DEVPROF_PEAK=peak"]
    tracing = ["strace", "-o", "trace", "-e", "trace=futex", "env", *variables]
    subprocess.run([*tracing, compile_c(AT_EVERY_OFFSET)], cwd=tmp_path, check=True)
    assert 0 < (tmp_path / "trace").read_text().count("futex(") < 50
