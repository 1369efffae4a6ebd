"""Executions that are written out in a test, and saved as a board's would be."""

from devprof.capture.evidence import Ending
from devprof.capture.folder import ExecutionFolder
from support.evidence import execution

START = "start version=1 page=4096 emulated=0\n"
INIT_DONE = "phase name=init live=300 peak=300 count=2 requested=300\n"
RUN_DONE = "phase name=run live=300 peak=300 count=0 requested=0\n"
END = "end peak=300 count=2 mapped=0 overflowed=0\n"
SEGFAULT = Ending(pid=7, exit_status=None, signal=11)
KILLED = Ending(pid=7, exit_status=None, signal=9)


def exited(status):
    return Ending(pid=7, exit_status=status)


def alloc(name, size=100, at=0x1000, kind="scratch"):
    return f"alloc name={name} kind={kind} site=n.cpp:1 phase=init bytes={size} at={at}\n"


def process(pid=7, **changed):
    """Returns the monitor's record of a process that was watched to its end."""
    sizes = {"rss": 1 << 20, "swap": 0, "anon": 0, "shared": 0, "tables": 0, "table": 0}
    flags = {"hooked": 1, "finished": 1, "replaced": 0, "running": 0}
    fields = {"pid": pid, "order": pid - 7, "command": f"p{pid}"} | sizes | flags | changed
    return f"process {' '.join(f'{key}={value}' for key, value in fields.items())}\n"


def save(path, **given):
    """Saves an execution in the folder `path`. The keywords are those of `execution`."""
    metadata, evidence, names = execution(**given)
    folder = ExecutionFolder(path)
    folder.begin(metadata)
    for stream in ("output", "capture", "console", "timeline", "endings"):
        folder.keep(stream, getattr(evidence, stream).encode())
    folder.keep("peak", evidence.snapshot.encode())
    folder.finish(evidence, names)
