"""Runs made up for a history, and saved as a lab would keep them."""

import datetime

from msgspec.structs import replace

from devprof.model import Buffer, Execution, Failure, Heap, JobMemory, Result, Run
from devprof.store import run_folder

KIB, MIB = 1 << 10, 1 << 20
UNREACHABLE = Result(
    program="net",
    target="board",
    folder="net",
    status="unreachable",
    error=Failure(stage="connect", message="No answer.", hint="", exit_code=4),
)


def job(scratch=MIB, *, program="net", threads=2, arguments=(), jitter=0, **keys):
    """A network with two buffers. `jitter` is in its files' pages alone."""
    heap = scratch + MIB
    result = Result(
        program=program,
        target="board",
        threads=threads,
        folder=program,
        run=Execution(arguments=arguments),
        heap=Heap(peak_bytes=heap),
        job=JobMemory(rss_bytes=heap + 3 * MIB + jitter, anonymous_bytes=heap + MIB, heap_bytes=heap),
        buffers=(Buffer(name="weights", measured_bytes=MIB), Buffer(name="scratch", measured_bytes=scratch)),
    )
    return replace(result, **keys)


def save_nights(folder, *nights, command="farm"):
    """Each night is one result or a list of them. The first is night-1, on 1 January."""
    for number, results in enumerate(nights, 1):
        started = datetime.datetime(2026, 1, 1, 2) + datetime.timedelta(days=number - 1)
        run = Run(
            command=command,
            started=f"{started.isoformat()}Z",
            results=tuple(results) if isinstance(results, list) else (results,),
        )
        run_folder.RUN.save(folder / f"night-{number}/result.json", run)
    return folder
