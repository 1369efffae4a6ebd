"""The real agent's monitor and tracer, on programs without hooks. Each program holds its memory until it is stopped."""

import contextlib
import signal

import pytest
from support.cli import codes, measure, wait_until
from support.programs import MIB, PRELUDE

from devprof.board.agent.client import Agent, Monitoring
from devprof.board.transport.local import ProcessChannel
from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.capture.parsing import parse_record
from devprof.capture.records import JobRecord
from devprof.target import ToolchainSettings
from devprof.target.arch import host_arch

pytestmark = pytest.mark.compiler

# What the C library and the loader add to a job.
BASE = 4 * MIB

# Parent and child each run `work`, with `child` set in the child. The parent says when both have.
TWO_PROCESSES = """
int main(void) {{
  int done[2];
  char byte = 0, *shared = {shared};
  if (pipe(done)) return 1;
  int child = !fork();
  {work};
  if (child ? write(done[1], &byte, 1) != 1 : read(done[0], &byte, 1) != 1 || write(1, "ready", 5) != 5) return 1;
  sleep(60);
}}"""
SHARED_FILE = """({
  int file = memfd_create("data", 0);
  ftruncate(file, 24 << 20) ? 0 : mmap(0, 24 << 20, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
})"""


@pytest.fixture
def agent():
    program = firmware.agent(find_toolchain(ToolchainSettings(), host_arch().isa))
    with contextlib.closing(Agent(ProcessChannel([str(program), "serve"], {}), None)) as agent:
        yield agent


def spawn(agent, program, **options):
    folder = program.parent
    agent.spawn([str(program)], {}, folder=str(folder), output=str(folder / "output"), seconds=20, **options)


@pytest.fixture
def job_of(agent, compile_c, tmp_path):
    """Runs two processes until both are ready, and returns the monitor's record of the job."""

    def run(work, shared="0"):
        program = compile_c(PRELUDE + TWO_PROCESSES.format(shared=shared, work=work))
        spawn(agent, program, watch=Monitoring(str(tmp_path)))
        wait_until(lambda: (tmp_path / "output").read_text() == "ready", 20)
        agent.stop()
        wait_until(lambda: not agent.status().running)
        records = map(parse_record, (tmp_path / "capture").read_text().splitlines())
        (job,) = [record for record in records if isinstance(record, JobRecord)]
        return job

    return run


def test_a_fork_without_hooks_adds_to_its_parent(job_of):
    job = job_of("fill(child ? 20 : 10)")
    assert 30 * MIB < job.rss < 30 * MIB + BASE
    assert (job.processes, job.overrun) == (2, False)


def test_the_overlap_of_two_parts_of_a_file_counts_once(job_of):
    job = job_of("memset(shared + (child ? 8 << 20 : 0), 1, 16 << 20), fill(8)", SHARED_FILE)
    assert (24 + 16) * MIB < job.rss < (24 + 16) * MIB + BASE
    assert 24 * MIB <= job.shared < 24 * MIB + BASE


def test_a_traced_program_gets_its_own_signals_and_no_others(agent, compile_c, tmp_path):
    source = """#include <signal.h>
    static void say(int number) { if (write(1, "caught", 6) != 6) abort(); }
    int main(void) { signal(SIGUSR2, say); raise(SIGUSR2); free(fill(8)); raise(SIGTERM); }"""
    spawn(agent, compile_c(PRELUDE + source), trace_to=str(tmp_path / "peak"), watch=Monitoring(str(tmp_path)))
    wait_until(lambda: not agent.status().running, 10)
    assert (agent.status().wait_status, (tmp_path / "output").read_text()) == (signal.SIGTERM, "caught")


def test_a_job_with_more_processes_than_can_be_followed_passes_no_budget(compile_c, here):
    source = """
    int main(void) {
      int alive[2];
      char byte;
      if (pipe(alive)) return 1;
      for (int i = 0; i < 600; i++) {
        if (fork()) continue;
        close(alive[1]);
        _exit(read(alive[0], &byte, 1));
      }
    }"""
    result = measure(compile_c(PRELUDE + source), "-t", here, "--budget", "1GiB", code=None)
    assert not result["job"]["complete"] and result["fit"]["verdict"] == "unknown"
    assert {"process-missed", "budget-unchecked"} <= codes(result)
