"""Tells which of the kernel's kills and refusals in a saved log count against the program, and describes them."""

import bisect
import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.reconcile.board_at_shortage import has_counters, system_of
from devprof.analysis.reconcile.transcript import LoggedRun
from devprof.base.text import listing
from devprof.base.units import plural, size
from devprof.formats.oom_report import OomReport, Task
from devprof.model import Code, Finding, Process, Result, SystemMemory

# The kernel keeps this much of a process's name.
_NAME_LENGTH = 15
# From this share of the board on, free or unexplained memory is worth a sentence.
_NOTABLE_SHARE = 0.1


class _Shortage(NamedTuple):
    """A report, and the run that it falls in or else comes before. It `is_programs` if the victim has its name."""

    report: OomReport
    run: LoggedRun | None
    is_programs: bool = False

    @property
    def counts(self) -> bool:
        """Whether it fails the log. Only a run that was seen to go on shows that a shortage was another's."""
        return self.is_programs or self.run is None or self.report.line > self.run.safe_until_line

    @property
    def rank(self) -> tuple[bool, ...]:
        """A key that is highest for the shortage that tells most."""
        report = self.report
        return self.is_programs, report.cause == "oom-killer", report.victim is not None, report.board is not None


def _has_programs_name(victim: Task, run: LoggedRun, process_name: str | None) -> bool:
    in_command = {word[:_NAME_LENGTH] for word in re.split(r"[\s/]+", run.command) if word}
    by_engine = process_name is not None and victim.name.startswith(process_name)
    return by_engine or victim.name.endswith(".elf") or victim.name in in_command


def _shortage(report: OomReport, runs: Sequence[LoggedRun], process_name: str | None) -> _Shortage:
    begun = bisect.bisect_right(runs, report.line, key=lambda run: run.first_line)
    if not begun:
        return _Shortage(report, runs[0] if runs else None)
    run = runs[begun - 1]
    return _Shortage(report, run, report.victim is not None and _has_programs_name(report.victim, run, process_name))


def _victim_in_words(victim: Task) -> str:
    words = f"{victim.name} (pid {victim.pid})"
    if victim.rss is None:
        return words
    others = (victim.file or 0) + (victim.shmem or 0)
    anonymous = "" if victim.file is None else f" ({size(max(0, victim.rss - others))} anonymous)"
    in_swap = f" and {size(victim.swap)} in swap" if victim.swap else ""
    return f"{words}, which held {size(victim.rss)}{anonymous}{in_swap}"


def _what_ran_out(report: OomReport) -> str:
    if report.cgroup:
        limit = "its limit" if report.cgroup.limit is None else f"its limit of {size(report.cgroup.limit)}"
        name = f"The cgroup {report.cgroup.name}" if report.cgroup.name else "A cgroup"
        return f"{name} reached {limit}, whatever the board had left"
    return f"The board's {size(report.board.total)} ran out" if report.board else "Memory ran out"


def _what_happened(report: OomReport) -> str:
    """Returns a sentence on a kill or a refusal."""
    request = size(report.request_bytes) if report.request_bytes else "a request"
    if report.cause == "pages":
        return f"The kernel could not find {request} in one piece."
    if report.cause == "cma":
        if report.cma_free_bytes is None or report.cma_bytes is None:
            return f"CMA ran out: it refused a driver {request}."
        left = f"{size(report.cma_free_bytes)} of its {size(report.cma_bytes)}"
        return f"CMA ran out: it refused a driver {request} in one piece, with {left} left."
    if report.victim is None:
        return f"{_what_ran_out(report)}, and the OOM killer was called. The log names no victim."
    return f"{_what_ran_out(report)}, and the kernel killed {_victim_in_words(report.victim)}."


def _also(shown: OomReport, reports: Sequence[OomReport]) -> list[str]:
    """Returns sentences on the other kills and refusals. A log may hold a kill twice, from the console and dmesg."""
    victims = {(report.victim.pid, report.victim.name): None for report in reports if report.victim}
    if shown.victim:
        del victims[shown.victim.pid, shown.victim.name]
    sentences = []
    if victims:
        sentences.append(f"It also killed {listing([f'{name} (pid {pid})' for pid, name in victims], 4)}.")
    for cause, what in (("cma", "CMA"), ("pages", "contiguous pages")):
        if count := sum(report.cause == cause and report is not shown for report in reports):
            sentences.append(f"The log has {plural(count, 'more refusal')} of {what}.")
    return sentences


def _whose(shortage: _Shortage, runs: Sequence[LoggedRun]) -> list[str]:
    """Returns sentences on what a shortage that counts has to do with the program."""
    sentences = []
    if shortage.run is None and shortage.report.cause != "oom-killer":
        sentences.append("That kills nothing, and the log does not show whether the caller could go on.")
    if shortage.run and not shortage.is_programs:
        sentences.append("The log does not show that the program reached its end.")
    if shortage.run and shortage.run is not runs[-1]:
        sentences.append("That was in an earlier run. To judge the last run alone, give only its lines.")
    return sentences


def _remarks(report: OomReport, system: SystemMemory) -> list[str]:
    """Returns sentences on figures that would puzzle a reader."""
    if report.board is None or not has_counters(report.board):
        return []
    sentences, notable = [], _NOTABLE_SHARE * system.total_bytes
    free, in_cma = report.board.counters["free"], report.board.counters.get("free_cma", 0)
    if in_cma > notable:
        sentences.append(f"{size(in_cma)} was free in CMA, which the kernel's own requests cannot use.")
    elif free > notable:
        sentences.append(f"{size(free)} was free, but in pieces or zones that the request could not use.")
    if (unexplained := system.rows[-1].bytes) > notable:
        in_use = report.board.cma - in_cma
        where = f" (up to {size(min(in_use, unexplained))} in CMA)" if in_use > 0 else ""
        sentences.append(
            f"The report has no counter for {size(unexplained)}: that is drivers' buffers{where}, or else pipes, "
            "sockets, vmalloc or zram."
        )
    return sentences


def _gaps(report: OomReport) -> list[Finding]:
    """Returns a finding if the report lacks lines that the figures need."""
    lacks = []
    if report.cause != "cma" and not report.cgroup:
        if report.board is None:
            lacks.append("the board's total, so the board's memory is not shown")
        elif not has_counters(report.board):
            lacks.append("the counters of Mem-Info, so only processes are shown, each with its whole RSS")
    if report.cause == "oom-killer" and report.board and not report.tasks:
        lacks.append("the table of tasks")
    sentences = []
    if lacks:
        sentences.append(f"The kernel's report lacks {'; and '.join(lacks)}. `dmesg` has all that it printed.")
    rests_on_pages = report.board or report.cause != "oom-killer" or (report.tasks and not report.cgroup)
    if report.page_bytes is None and rests_on_pages:
        sentences.append("The log does not show the size of a page, so 4 KiB is assumed.")
    return [Finding.of(Code.KERNEL_REPORT_PARTIAL, " ".join(sentences))] if sentences else []


def _most_telling(shortages: Sequence[_Shortage]) -> _Shortage:
    """Returns the shortage to describe: of those that tell most, the last."""
    return max(reversed(shortages), key=lambda shortage: shortage.rank)


def _processes(report: OomReport) -> tuple[Process, ...]:
    """Returns the victim, and then the other processes of its cgroup if that is what ran out."""
    victim = report.victim
    if victim is None:
        return ()
    others = [task for task in report.tasks if report.cgroup and task.pid != victim.pid]
    tasks = (victim, *sorted(others, key=lambda task: -(task.rss or 0)))
    return tuple(Process(pid=task.pid, command=task.name, peak_rss_bytes=task.rss) for task in tasks)


def _out_of_memory(result: Result, shortages: Sequence[_Shortage], runs: Sequence[LoggedRun]) -> Result:
    shown = _most_telling(shortages)
    report, system = shown.report, system_of(shown.report)
    sentences = [
        _what_happened(report),
        *_whose(shown, runs),
        *(_remarks(report, system) if system else ()),
        *_also(report, [shortage.report for shortage in shortages]),
    ]
    held = report.victim.rss if report.victim else None
    result = replace(result, status="out-of-memory", system=system, processes=_processes(report))
    return result.adding(Finding.of(Code.OUT_OF_MEMORY, " ".join(sentences), bytes=held), *_gaps(report))


def _elsewhere(shortages: Sequence[_Shortage]) -> Finding:
    report = _most_telling(shortages).report
    sentences = [_what_happened(report), *_also(report, [shortage.report for shortage in shortages])]
    sentences.append("The program reached its end all the same, so that is not counted against it.")
    return Finding.of(Code.OUT_OF_MEMORY_ELSEWHERE, " ".join(sentences))


def with_shortages(
    result: Result, reports: Sequence[OomReport], runs: Sequence[LoggedRun], process_name: str | None
) -> Result:
    """Returns the result with what the kernel's reports mean for it. `process_name` begins the program's name."""
    shortages = [_shortage(report, runs, process_name) for report in reports]
    if counted := [shortage for shortage in shortages if shortage.counts]:
        result = _out_of_memory(result, counted, runs)
    if others := [shortage for shortage in shortages if not shortage.counts]:
        result = result.adding(_elsewhere(others))
    return result
