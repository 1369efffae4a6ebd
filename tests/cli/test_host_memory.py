"""devprof under `ulimit -v`, on a host that seems to have 64 cores."""

import errno
import resource

import pytest
from support import onnx_models, tflite_models
from support.cli import devprof, run_json

from devprof import api
from devprof.cli.host_memory import shortage

MANY_CORES = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>
long sysconf(int name) {
    if (name == _SC_NPROCESSORS_CONF || name == _SC_NPROCESSORS_ONLN) return 64;
    return ((long (*)(int))dlsym(RTLD_NEXT, "sysconf"))(name);
}
int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
    CPU_ZERO_S(size, set);
    for (int cpu = 0; cpu < 64; cpu++) CPU_SET_S(cpu, size, set);
    return 0;
}
"""


def limited_to(kib):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (kib * 1024, kib * 1024))


@pytest.fixture
def limited(compile_c):
    shim = compile_c(MANY_CORES, "-shared", "-fPIC", name="cores.so")
    return {"env": {"LD_PRELOAD": str(shim)}, "preexec_fn": limited_to(900_000)}


@pytest.mark.compiler
@pytest.mark.parametrize(
    "make",
    [
        lambda folder: api.EXAMPLE,
        lambda folder: tflite_models.conv_net(folder / "net.tflite"),
        lambda folder: onnx_models.conv_net(folder / "net.onnx"),
    ],
    ids=["project", "litert", "onnx"],
)
def test_an_estimate(tmp_path, limited, make):
    (result,) = run_json("estimate", make(tmp_path), **limited)["results"]
    assert result["threads"] == 64 and result["estimate"]["rss_bytes"]


@pytest.mark.compiler
def test_twelve_boards_at_once(tmp_path, limited):
    targets = []
    for number in range(12):
        path = tmp_path / f"board{number}.toml"
        path.write_text(f'extends = "x86-avx"\nwork_root = "{tmp_path}/root{number}"\n')
        targets += ["-t", path]
    run = run_json("flash-and-measure", "/bin/true", *targets, **limited)
    assert [result["status"] for result in run["results"]] == ["ok"] * 12


@pytest.mark.slow
def test_a_limit_that_is_too_low_is_named(tmp_path):
    with (tmp_path / "result.json").open("wb") as file:
        file.truncate(400 << 20)
    said = devprof("report", tmp_path, code=2, preexec_fn=limited_to(200_000)).stderr
    assert "out of memory on this machine, where it is limited to 200,000 KiB" in said and "ulimit -v" in said


@pytest.mark.compiler
def test_an_emulator_that_has_no_room_is_not_the_programs_crash(tmp_path, compile_c):
    (target := tmp_path / "emulator.toml").write_text(f'extends = "armv7-neon-user"\nwork_root = "{tmp_path}/root"\n')
    program = compile_c("int main(void) { return 0; }", compiler="arm-linux-gnueabihf-gcc")
    said = devprof("flash-and-measure", program, "-t", target, code=2, preexec_fn=limited_to(900_000)).stderr
    assert "qemu-user" in said and "ulimit -v" in said


def test_other_errors_are_not_taken_for_a_shortage():
    assert shortage(MemoryError()) and shortage(OSError(errno.ENOMEM, "Cannot allocate memory"))
    assert not shortage(OSError(errno.ENOSPC, "No space left on device")) and not shortage(KeyError("memory"))
