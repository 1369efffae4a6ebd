"""Says why a program did not end well."""

import errno
import os
import re
import signal
from collections.abc import Sequence
from typing import NamedTuple

from devprof.analysis.fit.supply import Supply, shortage_in_words, supply_of_run
from devprof.analysis.ledger.owners import name_with_source
from devprof.analysis.ledger.ranking import place_of
from devprof.analysis.reconcile.heap import allocated_blocks
from devprof.analysis.reconcile.transcript import Transcript
from devprof.analysis.stacks.sites import SiteNamer
from devprof.analysis.stacks.stack_namer import StackNamer
from devprof.base.text import listing
from devprof.base.units import exact, plural, size
from devprof.capture.evidence import Ending, Evidence
from devprof.capture.hooks import Capture
from devprof.capture.metadata import JobMetadata
from devprof.capture.records import MARK, AllocRecord, FailedAllocRecord, FaultRecord, PhaseRecord, ProcessRecord
from devprof.engines.output_patterns import OutputPatterns
from devprof.errors import BoardError, DevprofError, DiskFull, InputError, RunInterrupted, Status
from devprof.model import Code, Finding, Holder, Result
from devprof.target.arch import ARCHES

_CAUSES: dict[int, str] = {
    signal.SIGABRT: "it aborted",
    signal.SIGSEGV: "it used memory that it does not have",
    signal.SIGBUS: "it used misaligned memory, or a mapped file that has no room",
    signal.SIGFPE: "an arithmetic fault, such as a division by zero",
    signal.SIGKILL: "something on the board killed it",
}
_LOADER_ERROR = re.compile(
    r".*(error while loading shared libraries|version `\S+' not found|Error (loading|relocating) ).*"
)
_USUAL_EXTENSION = re.compile(r"avx2?|avx512f|fma|sse4_2|neon|asimd\w*|vfpv[34]|idiv\w|sve2?|atomics")
_LAST_WORDS_KEPT = 400


class Diagnosis(NamedTuple):
    status: Status
    finding: Finding


def _rejected(rejection: str, reasons: Sequence[str], patterns: OutputPatterns) -> InputError:
    if patterns.rejection_hint is None:
        return InputError(f"The program rejects its input: {rejection}", "Give float32 arrays of the network's shapes.")
    message = f"{rejection[0].upper()}{rejection[1:].rstrip(' .')}."
    if reasons:
        message += f' It says: "{" ".join(reasons)}"'
    return InputError(message, patterns.rejection_hint)


def obstacle(evidence: Evidence, transcript: Transcript, patterns: OutputPatterns) -> DevprofError | None:
    """A failure that is not the program's own."""
    ending = evidence.ending
    if evidence.lost:
        return evidence.lost.as_error()
    if ending is None:
        return None
    if evidence.interrupted:
        return RunInterrupted(f"Interrupted after {ending.seconds:.1f} s.", "The figures are those up to then.")
    if ending.exec_errno:
        cause = (
            "its loader is missing, or a script's interpreter"
            if ending.exec_errno == errno.ENOENT
            else os.strerror(ending.exec_errno)
        )
        return BoardError(f"The board cannot start the program: {cause}.", "Check it with `devprof targets check`.")
    if evidence.disk_full:
        hint = "Free some space, or set work_root to a larger file system."
        return DiskFull("The board's disk filled up during the run.", hint)
    loader_error = _LOADER_ERROR.search(evidence.output[:2000])
    if loader_error and ending.exit_status in (1, 127):
        return BoardError(f"The program cannot start: {loader_error[0][:400]}", "Send the library along with --file.")
    if transcript.rejection and ending.exit_status:
        return _rejected(transcript.rejection, transcript.reasons, patterns)
    return None


def _is_own_words(line: str, patterns: OutputPatterns) -> bool:
    """Not the hooks' lines, which may include the announcement, nor qemu-user's."""
    if not line or MARK in line or line.startswith("qemu: uncaught"):
        return False
    return patterns.announcement is None or not re.search(patterns.announcement, line)


def _last_words(output: str, patterns: OutputPatterns) -> str:
    for line in reversed(output.splitlines()[-400:]):
        words = line.strip()
        if not _is_own_words(words, patterns):
            continue
        if len(words) >= _LAST_WORDS_KEPT:
            words = "..." + words[-_LAST_WORDS_KEPT:]
        return f" Its last words: {words}"
    return ""


def _whereabouts(capture: Capture, namer: SiteNamer, number: int) -> str:
    fault = next((record for record in capture.all(FaultRecord) if record.signal == number), None)
    if fault is None:
        return ""
    place = f"layer {fault.layer}" if fault.layer else f"phase {fault.phase}"
    source = namer.site(fault.caller).source
    if source and not namer.is_runtime(fault.caller):
        place += f", at {source}"
    return f" That was in the {place}."


def _culprit(capture: Capture) -> AllocRecord | FailedAllocRecord | None:
    """The allocation that was refused, or else the one that set-up was filling when it was killed."""
    refused = capture.all(FailedAllocRecord)
    if refused and (capture.end is None or not capture.finished("run")):
        # operator new tries once more after a failure, without the buffer's name.
        return next((record for record in refused[-3:] if record.name), refused[-1])
    if capture.finished("init"):
        return None
    return capture.last(AllocRecord)


def _describe_culprit(culprit: AllocRecord | FailedAllocRecord, stacks: StackNamer) -> str:
    doing = "The allocator refused" if isinstance(culprit, FailedAllocRecord) else "It was filling"
    what = f"{culprit.name} ({culprit.site})" if culprit.name else "a block"
    if isinstance(culprit, FailedAllocRecord) and culprit.stack and not culprit.name:
        site = stacks.named_by_id(culprit.stack).as_site(culprit.bytes, 1)
        what += f" for {name_with_source(site.function, place_of(site))}" if site.function else ""
    return f" {doing} {what}, of {exact(culprit.bytes)}."


def _heap_wanted(capture: Capture, culprit: AllocRecord | FailedAllocRecord) -> int:
    held = sum(block.bytes for block in allocated_blocks(capture) if block.persistent)
    if isinstance(culprit, FailedAllocRecord):
        return held + culprit.bytes
    return held


def _who_took_it(owners: Sequence[Holder]) -> str:
    if not owners or owners[0].kind not in ("site", "mapping", "process"):
        return ""
    top = owners[0]
    amounts = {"resident": top.bytes, "requested": top.requested_bytes}
    held = " and ".join(f"{size(amount)} {how}" for how, amount in amounts.items() if amount)
    return f" {name_with_source(top.name, top.source)} held the most: {held}."


def _expected_bytes(result: Result) -> int:
    """The memory that the program was expected to take in all, or 0."""
    if result.estimate and result.estimate.rss_bytes:
        return result.estimate.rss_bytes
    return result.announced.bytes if result.announced else 0


def _out_of_memory(how: str, result: Result, capture: Capture, stacks: StackNamer, supply: Supply | None) -> Diagnosis:
    message, names, missing, needed = how + _who_took_it(result.owners), [], None, _expected_bytes(result)
    if culprit := _culprit(capture):
        message += _describe_culprit(culprit, stacks)
        needed = max(needed, _heap_wanted(capture, culprit))
        if culprit.name:
            names.append(culprit.name)
    elif last := capture.last(PhaseRecord):
        message += f" That was after the phase {last.name}."
    if supply and needed > supply.total_bytes:
        missing = needed - supply.total_bytes
    message += f" {shortage_in_words(supply, needed)}"
    finding = Finding.of(Code.OUT_OF_MEMORY, message, bytes=missing, buffers=tuple(names))
    return Diagnosis("out-of-memory", finding)


def _lack_of_memory(evidence: Evidence, ending: Ending, capture: Capture) -> str | None:
    """How the program ran out of memory, if it did."""
    killed = ending.signal == signal.SIGKILL or (ending.exit_status is None and ending.signal is None)
    if killed and f"Killed process {ending.pid} " in evidence.console:
        return "The kernel killed the program for lack of memory."
    if killed and evidence.oom_kills:
        return "The kernel probably killed the program for lack of memory."
    if "std::bad_alloc" in evidence.output[-2000:] or (capture.all(FailedAllocRecord) and not killed):
        return "The program ran out of memory."
    return None


def _victims(evidence: Evidence, capture: Capture, first_pid: int) -> tuple[list[ProcessRecord], str]:
    """The processes other than the first that were killed for memory, and how sure that is."""
    others = [process for process in capture.all(ProcessRecord) if process.pid != first_pid and not process.running]
    logged = {int(pid) for pid in re.findall(r"Killed process (\d+) ", evidence.console)}
    if logged:
        return [process for process in others if process.pid in logged], "killed"
    # Without the kernel's log, its count of kills is the only sign. The job's processes are its first choice.
    unfinished = [process for process in others if not process.finished and process.rss]
    unfinished.sort(key=lambda process: -process.rss)
    return unfinished[: evidence.oom_kills], "probably killed"


def killed_beside_the_first(evidence: Evidence, capture: Capture) -> Diagnosis | None:
    """A job of which any process was killed for memory has run out of it, however its first process ends."""
    ending = evidence.ending
    if ending is None or (ending.signal == signal.SIGKILL and not ending.timed_out):
        return None
    victims, verb = _victims(evidence, capture, ending.pid)
    if not victims:
        return None
    named = [f"{victim.command or 'a process'} (pid {victim.pid}, at {size(victim.rss)})" for victim in victims]
    message = (
        f"The kernel {verb} {plural(len(victims), 'process')} of the job for lack of memory: {listing(named, 4)}. "
        f"The board had {size(evidence.available_bytes)} available at the start."
    )
    return Diagnosis("out-of-memory", Finding.of(Code.OUT_OF_MEMORY, message))


def _illegal_instruction(metadata: JobMetadata) -> str:
    features = metadata.board.cpu_features if metadata.board else ()
    if metadata.compiled_for and (lacking := ARCHES[metadata.compiled_for].lacking(features)):
        needs = " and ".join(lacking)
        return f"it used an instruction that this CPU lacks; a {metadata.compiled_for} build needs {needs}"
    cause = "it used an instruction that this CPU lacks, or hit a trap. Check its -march, -mcpu and -mfpu flags"
    if features:
        present = ", ".join(filter(_USUAL_EXTENSION.fullmatch, features))
        cause += f"; of the usual extensions the CPU has {present or 'none'}"
    return cause


def _death(number: int, metadata: JobMetadata) -> str:
    try:
        name = signal.Signals(number).name
    except ValueError:
        name = f"signal {number}"
    cause = _illegal_instruction(metadata) if number == signal.SIGILL else _CAUSES.get(number)
    if cause:
        return f"The program died of {name}: {cause}."
    return f"The program died of {name}."


def _timeout(ending: Ending, capture: Capture) -> Diagnosis:
    message = f"The program was still running after {ending.seconds:.0f} s, and was killed."
    if last := capture.last(PhaseRecord):
        message += f" It had got past the phase {last.name}."
    message += " Raise --timeout if it needs longer, or give --duration if it is a service."
    return Diagnosis("timeout", Finding.of(Code.TIMEOUT, message))


def diagnose(
    metadata: JobMetadata, evidence: Evidence, result: Result, capture: Capture, namer: SiteNamer, stacks: StackNamer
) -> Diagnosis | None:
    """None if the program ended well, or ran for its whole duration. `result` is all that was measured."""
    ending = evidence.ending
    assert ending
    if ending.timed_out:
        return _timeout(ending, capture) if metadata.duration is None else None
    if ending.exit_status == 0:
        return None
    if how := _lack_of_memory(evidence, ending, capture):
        return _out_of_memory(how, result, capture, stacks, supply_of_run(metadata, evidence))
    if metadata.attached:
        return None
    last_words = _last_words(evidence.output, metadata.patterns)
    if ending.signal is None:
        message = f"The program exited with status {ending.exit_status}.{last_words}"
        return Diagnosis("crashed", Finding.of(Code.EXIT_STATUS, message))
    message = _death(ending.signal, metadata) + _whereabouts(capture, namer, ending.signal) + last_words
    return Diagnosis("crashed", Finding.of(Code.SIGNAL, message))
