"""Says why a program did not end well."""

import errno
import os
import re
import signal

from devprof.analysis.sites import Sites
from devprof.base.units import exact, size
from devprof.capture.evidence import Ending, Evidence
from devprof.capture.hooks import Capture
from devprof.capture.records import MARK, Record
from devprof.engines.interface import Dialect
from devprof.errors import BoardError, DevprofError, DiskFull, InputError, Status
from devprof.model import Board, Finding
from devprof.target.arch import Arch

_SIGNALS = {
    signal.SIGABRT: "it aborted",
    signal.SIGSEGV: "it used memory that it does not have",
    signal.SIGBUS: "it used misaligned memory, or a mapped file that has no room",
    signal.SIGFPE: "an arithmetic fault, such as a division by zero",
    signal.SIGKILL: "something on the board killed it",
}
_LOADER_ERROR = re.compile(
    r".*(error while loading shared libraries|version `\S+' not found|Error (loading|relocating) ).*"
)

Diagnosis = tuple[Status, Finding]


def _last_words(output: str) -> str:
    lines = [
        line.strip()
        for line in output.splitlines()[-400:]
        if line.strip() and MARK not in line and "will try to" not in line
    ]
    lines = [line for line in lines if not line.startswith("qemu: uncaught")]
    return f" Its last words: {lines[-1] if len(lines[-1]) < 400 else '...' + lines[-1][-400:]}" if lines else ""


def _whereabouts(capture: Capture, sites: Sites, number: int) -> str:
    fault = next((record for record in capture.all("fault") if record.number("signal") == number), None)
    if fault is None:
        return ""
    place = f"layer {fault.text('layer')}" if fault.text("layer") else f"phase {fault.text('phase')}"
    source = None if sites.is_runtime(fault) else sites.name([fault])[0].source
    return f" That was in the {place}{', at ' + source if source else ''}."


def _culprit(capture: Capture) -> tuple[Record | None, str]:
    """The allocation that was refused, or else the one that set-up was filling when it was killed."""
    refused = capture.all("refused")
    if refused and (capture.end is None or not capture.finished("run")):
        # operator new tries once more after a failure, without the buffer's name.
        return next((record for record in refused[-3:] if record.text("name")), refused[-1]), "The allocator refused"
    return None if capture.finished("init") else capture.last("alloc"), "It was filling"


def _out_of_memory(evidence: Evidence, capture: Capture, needed: int | None, how: str) -> Diagnosis:
    record, doing = _culprit(capture)
    name = record.text("name") if record else ""
    message = how
    if record:
        what = f"{name} ({record.text('site')})" if name else "a block"
        message += f" {doing} {what}, of {exact(record.number('bytes'))}."
        held = sum(block.bytes for block in capture.blocks if block.persistent)
        needed = max(needed or 0, held + record.number("bytes") * (record.type == "refused"))
    elif last := capture.last("phase"):
        message += f" That was after the phase {last.text('name')}."
    missing = needed - evidence.available_bytes if needed and evidence.available_bytes is not None else None
    if missing is not None and missing > 0:
        message += (
            f" It needs {size(needed)}, and the board had {size(evidence.available_bytes)} available: "
            f"{size(missing)} is missing."
        )
    else:
        missing = None
        message += f" The board had {size(evidence.available_bytes)} available at the start."
    return "out-of-memory", Finding(
        code="out-of-memory", severity="error", message=message, bytes=missing, buffers=(name,) * bool(name)
    )


def _illegal_instruction(arch: Arch | None, board: Board | None) -> str:
    features = board.cpu_features if board else ()
    if arch and (lacking := arch.lacking(features)):
        return f"it used an instruction that this CPU lacks; a {arch.name} build needs {' and '.join(lacking)}"
    notable = [
        name
        for name in features
        if re.fullmatch(r"avx2?|avx512f|fma|sse4_2|neon|asimd\w*|vfpv[34]|idiv\w|sve2?|atomics", name)
    ]
    has = f"; of the usual extensions the CPU has {', '.join(notable) or 'none'}" if features else ""
    return f"it used an instruction that this CPU lacks, or hit a trap. Check its -march, -mcpu and -mfpu flags{has}"


def obstacle(evidence: Evidence, dialect: Dialect) -> DevprofError | None:
    """A failure that is not the program's own."""
    ending = evidence.ending
    if ending is None or evidence.lost:
        return evidence.lost
    if ending.exec_errno:
        cause = "its loader is missing" if ending.exec_errno == errno.ENOENT else os.strerror(ending.exec_errno)
        return BoardError(f"The board cannot start the program: {cause}.", "Check it with `devprof targets check`.")
    if evidence.disk_full:
        return DiskFull(
            "The board's disk filled up during the run.", "Free some space, or set work_root to a larger file system."
        )
    if ending.exit_status in (1, 127) and (match := _LOADER_ERROR.search(evidence.output[:2000])):
        return BoardError(f"The program cannot start: {match[0][:400]}", "Send the library along with --file.")
    if ending.exit_status and dialect.rejection and (match := dialect.rejection.search(evidence.output)):
        return InputError(f"The program rejects its input: {match[0]}", "Give float32 arrays of the network's shapes.")
    return None


def diagnose(
    evidence: Evidence,
    ending: Ending,
    capture: Capture,
    sites: Sites,
    needed: int | None,
    arch: Arch | None,
    board: Board | None,
) -> Diagnosis | None:
    """`needed` is the memory that the program is expected to take in all."""
    if ending.timed_out:
        phase = f" It had got past the phase {last.text('name')}." if (last := capture.last("phase")) else ""
        message = (
            f"The program was still running after {ending.seconds:.0f} s, and was killed.{phase} Raise --timeout if "
            "it needs longer."
        )
        return "timeout", Finding(code="timeout", severity="error", message=message)
    if ending.exit_status == 0:
        return None
    if ending.signal == signal.SIGKILL and re.search(rf"Killed process {ending.pid} ", evidence.console):
        return _out_of_memory(evidence, capture, needed, "The kernel killed the program for lack of memory.")
    if ending.signal == signal.SIGKILL and evidence.oom_kills:
        return _out_of_memory(evidence, capture, needed, "The kernel probably killed the program for lack of memory.")
    if "std::bad_alloc" in evidence.output[-2000:] or (capture.all("refused") and ending.signal != signal.SIGKILL):
        return _out_of_memory(evidence, capture, needed, "The program ran out of memory.")
    if ending.signal is None:
        message = f"The program exited with status {ending.exit_status}.{_last_words(evidence.output)}"
        return "crashed", Finding(code="exit-status", severity="error", message=message)
    name = signal.Signals(ending.signal).name if ending.signal in set(signal.Signals) else f"signal {ending.signal}"
    cause = (
        _illegal_instruction(arch, board) if name == "SIGILL" else _SIGNALS.get(getattr(signal, name, signal.SIGHUP))
    )
    message = f"The program died of {name}{': ' + cause if cause else ''}."
    message += _whereabouts(capture, sites, ending.signal) + _last_words(evidence.output)
    return "crashed", Finding(code="signal", severity="error", message=message)
