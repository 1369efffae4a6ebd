"""Opens projects, and says what their source predicts for a target."""

import contextlib
import os
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.verdict import judge_fit, rank_savings
from devprof.base.files import read_limited
from devprof.base.text import decode
from devprof.base.units import MIB
from devprof.engines.blueoil.output import DIALECT
from devprof.engines.blueoil.predict import predict
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.interface import Dialect, Project, Survey, Variant
from devprof.errors import DevprofError, InputError
from devprof.formats.meminfo import available, parse_meminfo
from devprof.model import Finding, Result
from devprof.runs.request import EXAMPLE
from devprof.target import Target, default_target, load_target
from devprof.target.arch import ARCHES, Arch, host_arch
from devprof.target.baseline import saved_baseline

DEFAULT_DIALECT: Dialect = DIALECT


def open_project(path: Path) -> Project:
    if not path.is_dir():
        raise InputError(f"{path} is not a project folder.", "Give the NAME.prj folder that Blueoil generated.")
    return BlueoilProject(path, "example" if path.resolve() == EXAMPLE else None)


def known_arch(target: Target) -> Arch | None:
    """As far as it can be told without asking the board."""
    if target.arch:
        return ARCHES[target.arch]
    if target.scheme == "local":
        return host_arch()
    baseline = saved_baseline(target)
    return ARCHES.get(baseline.arch) if baseline else None


def require_arch(target: Target) -> Arch:
    if arch := known_arch(target):
        return arch
    raise InputError(
        f"The architecture of {target.name} is not known, and this command does not connect to it.",
        f"Run `devprof targets check {target.name}` once, or use a target file with `arch`.",
    )


def known_cores(target: Target) -> int | None:
    baseline = saved_baseline(target)
    return len(os.sched_getaffinity(0)) if target.scheme == "local" else (baseline and baseline.cores) or target.cores


def _available(target: Target) -> tuple[int | None, str]:
    if target.available_memory is None and target.scheme == "local":
        return available(parse_meminfo(Path("/proc/meminfo").read_text())), "this machine's available memory"
    baseline = saved_baseline(target)
    if baseline and baseline.available_bytes:
        return baseline.available_bytes, "the memory available at the last check"
    if target.available_memory is not None:
        return target.available_bytes, "the profile's available memory"
    return target.memory_bytes, "the board's whole memory"


def predicted(project: Project, target: Target, arch: Arch, threads: int, cores: int | None) -> tuple[Result, Survey]:
    survey = project.survey(Variant(arch, target.toolchain.flags), threads, cores)
    result = predict(survey, arch, threads, saved_baseline(target))
    return replace(result, target=target.name, program=project.name), survey


def estimate_for(project: Project, target: Target, threads: int | None, budget: int | None) -> Result:
    cores = known_cores(target)
    result, _ = predicted(project, target, require_arch(target), threads or cores or 1, cores)
    if not threads and not cores:
        message = "The target does not say how many cores it has, so this is for one thread. Give --threads."
        result = result.adding(Finding(code="threads-assumed", severity="warning", message=message))
    result = rank_savings(judge_fit(result, *_available(target), budget))
    return replace(result, findings=tuple(finding for finding in result.findings if finding.code != "budget-unchecked"))


def _target_of_log(project: Project, sites: set[str], threads: int) -> Target | None:
    """The architecture whose buffers lie at exactly these source lines. NEON builds are alike in both widths."""
    for name in ARCHES:
        with contextlib.suppress(DevprofError):
            survey = project.survey(Variant(ARCHES[name]), threads, None)
            if sites and sites == {buffer.site for buffer in survey.buffers if buffer.persistent}:
                return load_target(name)
    return None


def reconcile_saved_log(path: Path, project_path: Path | None, target: Target | None, threads: int | None) -> Result:
    from devprof.analysis import log
    from devprof.analysis.assemble import Context

    project = open_project(project_path) if project_path else None
    transcript = log.read_log(path, DEFAULT_DIALECT)
    threads = threads or log.threads_in(transcript)
    result, context = (
        Result(target=target.name if target else None, program=path.name, threads=threads),
        Context(DEFAULT_DIALECT),
    )
    if project:
        sites = {record.text("site") for record in transcript.records if record.type == "buffer"}
        chosen = target or _target_of_log(project, sites, threads or 1) or default_target()
        result, survey = predicted(
            project, chosen, require_arch(chosen), threads or known_cores(chosen) or 1, known_cores(chosen)
        )
        context = context._replace(survey=survey)
        if target is None:
            message = f"No target was given, so the estimate is for {chosen.name}. If the log is another's, give -t."
            result = result.adding(Finding(code="target-assumed", message=message))
    return rank_savings(log.reconcile_log(result, transcript, context))


def execution_order(project_path: Path | None, folders: list[Path]) -> list[str]:
    """From the project that was given, a run's own list, or the project in which a folder of dumps lies."""
    for folder in [] if project_path else folders:
        if (folder / "order.txt").is_file():
            return decode(read_limited(folder / "order.txt", 16 * MIB, "list of layers")).split()
        if (folder.parent / "src/network.cpp").is_file():
            project_path = folder.parent
    if project_path is None:
        return []
    survey = open_project(project_path).survey(Variant(host_arch()), 1, None)
    return list(survey.dumps) or [layer.name for layer in survey.layers]
