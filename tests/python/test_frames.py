"""Python's frames and small objects in the stacks of real interpreters."""

import json
import subprocess
import sys

import pytest
from support.boards import virtual_board
from support.programs import MIB
from support.systems import python_of
from support.wheels import write_files

from devprof import api
from devprof.model import STACKS

pytestmark = pytest.mark.compiler

# A line that ends in a name in brackets is found by that name.
APP = """import json, multiprocessing, sys, threading, time, zlib
KEPT = []
def tuples():
    for i in range(1000, 101000): KEPT.append((i + 1, float(i)))  # [tuples]
def in_thread():
    KEPT.append(b"t" * (8 << 20))  # [thread]
def ring():
    return [bytes([i + 1]) * (1 << 20) for i in range(5)]  # [ring]
def größe(text):
    KEPT.append(json.loads(text))  # [library]
def packers():
    for _ in range(16): KEPT.append(zlib.compressobj())  # [extension]
def worker(mib):
    block = b"w" * (mib << 20)  # [worker]
    time.sleep(0.2)
def main():
    tuples()
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    KEPT.append(ring())
    größe(json.dumps(["x" * 1000] * 3000))
    packers()
    for way, mib in (("fork", 12), ("spawn", 14)):
        process = multiprocessing.get_context(way).Process(target=worker, args=(mib,))
        process.start()
        process.join()
    print(sys.getsizeof(KEPT) + sum(sys.getsizeof(part) for pair in KEPT[:100000] for part in (pair, *pair)))
if __name__ == "__main__":
    main()
"""
LEAK = """import os, sys, time
KEPT = []
def remember(i):
    KEPT.append(tuple(float(i + k) for k in range(30)))  # [leak]
def churn():
    return [str(k) for k in range(100)]
start, rounds = time.monotonic(), 0
while True:
    while rounds < 1000 * (time.monotonic() - start):
        remember(rounds := rounds + 1), churn()
    if sys.argv[1:] and rounds > 1500:
        KEPT.append(b"k" * (30 << 20))  # [last]
        os.kill(os.getpid(), 9)
    time.sleep(0.01)
"""


def line(source, name):
    return "app.py:" + str(next(n for n, text in enumerate(source.splitlines(), 1) if text.endswith(f"[{name}]")))


def measure(folder, source, python, target, *arguments, **options):
    (folder / "app").mkdir(exist_ok=True)
    (folder / "app/app.py").write_text(source)
    request = api.make_request(python, arguments=[str(folder / "app/app.py"), *arguments], **options)
    (result,) = api.flash_and_measure(request, target, out=folder / "run").results
    return result


def check_sites(result, folder):
    assert result.status == "ok", result.findings
    sites = {site.source: site for site in result.heap.sites}
    for name, function, held in (("thread", "in_thread", 8), ("ring", "ring", 5), ("library", "größe", 3)):
        site = sites[line(APP, name)]
        assert (site.function, site.bytes) == (function, pytest.approx(held * MIB, rel=0.03))
    small = sites[line(APP, "tuples")]
    assert 0 < small.error_bytes < small.bytes / 8
    # An int is allocated with room for a digit that getsizeof does not count.
    assert small.bytes == pytest.approx(int(result.run.output.split()[-1]), rel=0.08)
    in_workers = [site for process in result.processes for site in process.sites if site.function == "worker"]
    assert [(site.source, site.bytes // MIB) for site in in_workers] == [(line(APP, "worker"), n) for n in (12, 14)]
    stacks = STACKS.load(folder / "run" / result.folder / result.stacks_file).stacks
    native = max((one for one in stacks if "packers" in str(one.frames)), key=lambda one: one.bytes)
    assert [frame.function for frame in native.frames[:3]] == ["<module>", "main", "packers"] and native.site == 2
    assert any((frame.module or "").startswith("libz.") for frame in native.frames[3:])
    assert not any(
        "PyEval" in frame.function
        for one in stacks
        if "main" in str(one.frames[:2]) and one.bytes > MIB
        for frame in one.frames
    )


def test_each_site_is_the_innermost_line_of_the_users_own_code(python, here, tmp_path):
    check_sites(measure(tmp_path, APP, python, here), tmp_path)


def test_a_stripped_interpreter_without_a_library_does_as_well(here, tmp_path):
    check_sites(measure(tmp_path, APP, "/usr/bin/python3", here), tmp_path)


@pytest.mark.matrix
@pytest.mark.parametrize("target", ["armv7-neon", "aarch64-neon"])
@pytest.mark.parametrize("release", ["bullseye", "bookworm", "trixie"])
def test_so_do_debians_interpreters_for_arm(target, release, tmp_path):
    with virtual_board(tmp_path, target, settings=f'[virtual]\npackages = ["python3"]\nrelease = "{release}"') as board:
        check_sites(measure(tmp_path, APP, "python3", board.target), tmp_path)


def test_a_leak_of_tuples_is_traced_to_its_line_with_its_rate(here, tmp_path):
    result = measure(tmp_path, LEAK, sys.executable, here, duration=4)
    growing = result.growth.sites[0]
    each = sys.getsizeof((0.0,) * 30) + 30 * sys.getsizeof(0.0) + 8
    assert (result.growth.verdict, growing.site.source) == ("grows", line(LEAK, "leak"))
    assert growing.bytes_per_second == pytest.approx(1000 * each, rel=0.1)


def test_a_post_mortem_has_the_lines(python, here, tmp_path):
    result = measure(tmp_path, LEAK, python, here, "die")
    assert result.run.signal == 9
    assert [site.source for site in result.heap.at_exit[:2]] == [line(LEAK, "last"), line(LEAK, "leak")]
    assert result.owners[0].source == line(LEAK, "last")


def test_the_program_keeps_its_allocator_and_has_no_further_modules(python, here, tmp_path):
    source = "import sys; print(sorted(sys.modules), sys.getallocatedblocks() > 0, sys.getprofile(), sys.gettrace())"
    result = measure(tmp_path, source, python, here)
    assert result.run.output == subprocess.check_output([python, tmp_path / "app/app.py"], text=True)


@pytest.mark.parametrize("allocator", ["malloc", "debug"])
def test_another_allocator_of_pythons_gives_the_same_sites(allocator, here, tmp_path):
    source = "kept = [(float(i), float(i)) for i in range(100000)]\nimport tracemalloc; tracemalloc.start(); [0] * 9"
    result = measure(tmp_path, source, sys.executable, here, env={"PYTHONMALLOC": allocator})
    assert (result.status, result.heap.sites[0].source) == ("ok", "app.py:1")
    assert result.heap.sites[0].bytes > 100000 * (56 + 48)


def test_an_import_costs_what_it_adds_to_an_unprofiled_run(here, tmp_path):
    source = """def rss(): return int(open("/proc/self/smaps_rollup").read().split("Rss:")[1].split()[0]) << 10
before = rss()
import numpy  # [import]
print(rss() - before)
"""
    result = measure(tmp_path, source, sys.executable, here)
    alone = json.loads(subprocess.check_output([sys.executable, tmp_path / "app/app.py"]))
    first = result.imports[0]
    # It also reads in some pages of the interpreter and of the C library, which have rows of their own.
    assert (first.name, first.source, first.bytes) == ("numpy", line(source, "import"), pytest.approx(alone, rel=0.12))
    assert (result.owners[0].kind, result.owners[0].name, result.owners[0].bytes) == (
        "import",
        "import numpy",
        first.bytes,
    )


def test_in_an_installed_program_its_own_package_has_the_sites(here, tmp_path):
    packages = tmp_path / "site-packages"
    table = "import json\nROWS = json.loads('[' + '[1.5],' * 50000 + '0]')\n"
    write_files(packages, {"tool/__init__.py": "", "tool/__main__.py": "import tool.table", "tool/table.py": table})
    request = api.make_request(sys.executable, arguments=["-m", "tool"], env={"PYTHONPATH": str(packages)})
    (result,) = api.flash_and_measure(request, here, out=tmp_path / "run").results
    assert result.heap.sites[0].source == "tool/table.py:2"
    assert not [site for site in result.heap.sites[:10] if "python" in (site.module or "")]


def check_unknown(result):
    assert result.status == "ok" and result.has("python-unknown") and result.heap.sites[0].module


def test_a_python_of_the_future_keeps_its_native_stacks(compile_c, here, tmp_path):
    source = """#include <stdlib.h>
    const char *Py_GetVersion(void) { return "3.99.0 (main)"; }
    int main(void) { return !malloc(1 << 20); }"""
    request = api.make_request(compile_c(source, "-rdynamic", name="python3.99"))
    check_unknown(api.flash_and_measure(request, here, out=tmp_path / "run").results[0])


@pytest.mark.matrix
@pytest.mark.parametrize("version", ["3.8", "3.14t"])
def test_so_do_an_old_one_and_one_without_a_gil(version, here, tmp_path):
    check_unknown(measure(tmp_path, APP, python_of(version), here))


def test_the_sampling_error_is_noise_to_diff_and_doubt_to_a_budget(here, tmp_path):
    source = "import sys\nkept = [(i + 0.5, str(i)) for i in range(int(sys.argv[1]))]"
    runs = {}
    for name, count in (("old", 150000), ("same", 150000), ("more", 180000)):
        (tmp_path / name).mkdir()
        heap = runs["old"].job.heap_bytes + 4096 if runs else None
        runs[name] = measure(tmp_path / name, source, sys.executable, here, str(count), budget=heap, budget_on="heap")
    assert (runs["same"].fit.verdict, runs["more"].fit.verdict) == ("unknown", "does-not-fit")
    (grown,) = api.diff(tmp_path / "old/run", tmp_path / "more/run", max_growth="1MiB").results
    assert [change.source for change in grown.changes if change.scope == "site"] == ["app.py:2"]
    (same,) = api.diff(tmp_path / "same/run", tmp_path / "old/run", max_growth="0").results
    assert same.status == "ok", same.findings
