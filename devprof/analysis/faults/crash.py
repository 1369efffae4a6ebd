"""Describes a program that died of a signal, or exited with a bad status."""

import re
import signal

from devprof.analysis.stacks.sites import SiteNamer
from devprof.capture.evidence import Evidence
from devprof.capture.hooks import Capture
from devprof.capture.metadata import JobMetadata
from devprof.capture.records import MARK, FaultRecord
from devprof.engines.output_patterns import OutputPatterns
from devprof.model import Code, Finding
from devprof.target.arch import ARCHES

_CAUSES: dict[int, str] = {
    signal.SIGABRT: "it aborted",
    signal.SIGSEGV: "it used memory that it does not have",
    signal.SIGBUS: "it used misaligned memory, or a mapped file that has no room",
    signal.SIGFPE: "an arithmetic fault, such as a division by zero",
    signal.SIGKILL: "something on the board killed it",
}
_USUAL_EXTENSION = re.compile(r"avx2?|avx512f|fma|sse4_2|neon|asimd\w*|vfpv[34]|idiv\w|sve2?|atomics")
_LAST_WORDS_KEPT = 400


def _is_programs_own_line(line: str, patterns: OutputPatterns) -> bool:
    """Says whether the program printed this line: not the hooks, which may print the announcement, nor qemu-user."""
    if not line or MARK in line or line.startswith("qemu: uncaught"):
        return False
    return patterns.announcement is None or not re.search(patterns.announcement, line)


def _last_words(output: str, patterns: OutputPatterns) -> str:
    """Returns a sentence that quotes the program's last line of output, or nothing."""
    for line in reversed(output.splitlines()[-400:]):
        words = line.strip()
        if not _is_programs_own_line(words, patterns):
            continue
        if len(words) >= _LAST_WORDS_KEPT:
            words = "..." + words[-_LAST_WORDS_KEPT:]
        return f" Its last words: {words}"
    return ""


def _location(capture: Capture, namer: SiteNamer, number: int) -> str:
    """Returns a sentence that says where the signal of this number came, or nothing."""
    fault = next((record for record in capture.all(FaultRecord) if record.signal == number), None)
    if fault is None:
        return ""
    place = f"layer {fault.layer}" if fault.layer else f"phase {fault.phase}"
    source = namer.site(fault.caller).source
    if source and not namer.is_runtime(fault.caller):
        place += f", at {source}"
    return f" That was in the {place}."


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


def _cause_of_death(number: int, metadata: JobMetadata) -> str:
    try:
        name = signal.Signals(number).name
    except ValueError:
        name = f"signal {number}"
    cause = _illegal_instruction(metadata) if number == signal.SIGILL else _CAUSES.get(number)
    if cause:
        return f"The program died of {name}: {cause}."
    return f"The program died of {name}."


def crash_finding(metadata: JobMetadata, evidence: Evidence, capture: Capture, namer: SiteNamer) -> Finding:
    """Returns the error that says how the program ended, where, and what it printed last."""
    ending = evidence.ending
    assert ending
    last_words = _last_words(evidence.output, metadata.patterns)
    if ending.signal is None:
        return Finding.of(Code.EXIT_STATUS, f"The program exited with status {ending.exit_status}.{last_words}")
    message = _cause_of_death(ending.signal, metadata) + _location(capture, namer, ending.signal) + last_words
    return Finding.of(Code.SIGNAL, message)
