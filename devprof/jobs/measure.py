"""Measures a program on one input, or on each of many."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.assemble import assemble, with_control
from devprof.analysis.touch import touched_in_either, with_touch_pass
from devprof.analysis.verdict import judge_fit, rank_savings
from devprof.base.files import write_atomically
from devprof.base.folders import cache_key
from devprof.base.text import listing, slug
from devprof.base.units import plural
from devprof.board.execute import fetch_folder
from devprof.capture.evidence import Evidence
from devprof.errors import BoardError, InputError
from devprof.jobs.bench import Bench
from devprof.jobs.cases import Case
from devprof.model import Finding, InputResult, Result
from devprof.runs import store


def ran_through(result: Result) -> bool:
    return result.error is None and result.status in ("ok", "failed")


def judged(bench: Bench, result: Result, evidence: Evidence) -> Result:
    if result.board and result.board.emulation == "user":
        return judge_fit(
            result,
            bench.target.available_bytes or bench.target.memory_bytes,
            "the profile's memory",
            bench.request.budget,
        )
    return judge_fit(result, evidence.available_bytes, "the board's available memory", bench.request.budget)


def measure_case(bench: Bench, case: Case, folder: Path, *, doing: str = "running") -> Result:
    (arguments,) = bench.send(case)
    evidence = bench.run(bench.execution(case, arguments, folder), doing)
    result = judged(
        bench, assemble(bench.result, evidence, bench.context_for(case), name_sites=bench.project is None), evidence
    )
    try:
        if bench.project and bench.context.survey and bench.context.survey.dumps and not evidence.lost:
            dumps = folder / bench.project.dump_folder
            if fetch_folder(bench.session, bench.project.dump_folder, dumps):
                write_atomically(dumps / "order.txt", "\n".join(bench.context.survey.dumps).encode() + b"\n")
        if ran_through(result) and bench.request.deep:
            result = _deepen(bench, result, case, folder)
        elif ran_through(result) and any(buffer.measured_bytes for buffer in result.buffers):
            result = result.adding(
                Finding(code="deep-suggested", message="Add --deep to find the memory that inference never touches.")
            )
    except BoardError as error:
        result = result.failing(error, bench.task.current)
    return rank_savings(result)


def _deepen(bench: Bench, result: Result, case: Case, folder: Path) -> Result:
    if bench.context.unhooked:
        return result
    if result.rss:
        result = _extra_pass(bench, result, case, folder / "control", with_control)
    if result.error or not any(buffer.measured_bytes for buffer in result.buffers):
        return with_touch_pass(result, Evidence(None))
    return _extra_pass(bench, result, case, folder / "touch", with_touch_pass)


def _extra_pass(
    bench: Bench, result: Result, case: Case, folder: Path, merge: Callable[[Result, Evidence], Result]
) -> Result:
    name, control = folder.name, merge is with_control
    (arguments,) = bench.send(case)  # the last run may have changed its files
    extra = {} if control else {"DEVPROF_TOUCH": "1"}
    execution = bench.execution(case, arguments, folder, dormant=control, watched=control, extra=extra)
    evidence = bench.run(
        execution, "running with the hooks dormant" if control else "finding memory that is never touched"
    )
    if evidence.lost:
        return result.failing(evidence.lost, "run")
    if evidence.ending and result.run and evidence.ending.exit_status == result.run.exit_status:
        return merge(result, evidence)
    message = f"The {name} pass ended differently from the measured run, and is left out; see {name}/output.txt."
    return result.adding(Finding(code=f"{name}-not-measured", severity="warning", message=message))


def fingerprint(bench: Bench) -> store.Fingerprint:
    request, build = bench.request, bench.result.build
    settings = cache_key(bench.result.threads, request.arguments, sorted(request.variables.items()), request.deep)
    return store.Fingerprint(program=build.sha256 if build else "", inputs=bench.data_fingerprints(), settings=settings)


def sweep(bench: Bench, folder: Path) -> Result:
    """Runs every input that the checkpoint does not have yet, and reports the worst case."""
    checkpoint = store.Checkpoint(folder, InputResult, fingerprint(bench))
    folders = [folder / "inputs" / f"{index + 1}-{slug(case.name)}" for index, case in enumerate(bench.cases)]
    for index in range(len(checkpoint.entries), len(bench.cases)):
        case = bench.cases[index]
        bench.result = replace(bench.result, inputs=tuple(checkpoint.entries))
        bench.task.advance(index, len(bench.cases), "runs")
        result = measure_case(
            bench, case, folders[index], doing=f"running {case.name} ({index + 1} of {len(bench.cases)})"
        )
        if result.error:  # not this input's doing, so it is run again on resuming
            return result
        store.save_result(folders[index], replace(result, inputs=()))
        checkpoint.append(
            InputResult(
                name=case.name,
                status=result.status,
                output_check=result.run.output_check if result.run else "not-checked",
                heap_peak_bytes=result.heap.peak_bytes if result.heap else None,
                rss_peak_bytes=result.rss.peak_bytes if result.rss else None,
            )
        )
    return _worst_case(bench, checkpoint.entries, folders)


def _worst_case(bench: Bench, entries: list[InputResult], folders: list[Path]) -> Result:
    def load(index: int) -> Result:
        if (result := store.saved_result(folders[index])) is None:
            raise InputError(f"{folders[index]} has lost its result.", "Start a new run without --resume.")
        return result

    indexes = range(len(entries))
    worst = max(
        indexes,
        key=lambda i: (
            entries[i].status == "out-of-memory",
            entries[i].rss_peak_bytes or 0,
            entries[i].heap_peak_bytes or 0,
        ),
    )
    result = load(worst)
    buffers = result.buffers
    # An input that crashed had no touch pass, and is reported as such.
    for other in (load(index).buffers for index in indexes if bench.request.deep and index != worst):
        if any(buffer.touched_bytes is not None for buffer in other):
            buffers = touched_in_either(buffers, other)
    errors: dict[str, list[tuple[str, Finding]]] = {}
    statuses = [(result.exit_code, result.status)]
    for index in (index for index in indexes if entries[index].status != "ok"):
        failed = load(index)
        statuses.append((failed.exit_code, failed.status))
        for finding in failed.findings:
            if finding.severity == "error":
                errors.setdefault(finding.code, []).append((entries[index].name, finding))
    summaries = [
        replace(
            cases[0][1],
            message=(
                f"{plural(len(cases), 'input')} of {len(entries)} ({listing([name for name, _ in cases])}). For "
                f"{cases[0][0]}: {cases[0][1].message}"
            ),
        )
        for cases in errors.values()
    ]
    note = f"These are the figures of {entries[worst].name}, the worst case of {plural(len(entries), 'input')}."
    result = replace(
        result,
        status=max(statuses)[1],
        buffers=buffers,
        heap=load(max(indexes, key=lambda i: entries[i].heap_peak_bytes or 0)).heap,
        inputs=tuple(entries),
        transfer=bench.result.transfer or result.transfer,
        findings=tuple(
            finding for finding in result.findings if finding.severity != "error" and finding.code != "never-touched"
        ),
    )
    return rank_savings(result).adding(*summaries, Finding(code="worst-case", message=note))
