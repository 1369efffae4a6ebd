"""What to do about a result, the most pressing first, and the findings that only inform."""

import posixpath
from collections import Counter
from collections.abc import Iterator

from devprof.base.units import size
from devprof.model import Code, Finding, GrowingSite, Result, Saving, Shrink
from devprof.model.metrics import PEAK_RSS
from devprof.report.content.owners import largest_owners, owner_in_words
from devprof.report.content.phrases import place, rate, short_source
from devprof.report.document.prose import Advice

_MOST_SAVINGS = 3
_MOST_GROWING_SITES = 3
_MOST_CALLERS = 6
_WORTH_STARTING_WITH = 0.1
_NOTES_WITH_A_STEP = (Code.MEMINFO_SUGGESTED, Code.NOT_GIVEN_BACK)
# As notes, these change no decision, so one screen leaves them to the full report.
_BACKGROUND = (
    Code.ALLOCATED_AT_EXIT,
    Code.ALLOCATION_PROBE,
    Code.ATTACHED,
    Code.CHILD_PROCESSES,
    Code.DEEP_SUGGESTED,
    Code.ESTIMATE_WEIGHT_CACHE,
    Code.EXEC,
    Code.HUGE_PAGES,
    Code.INPUTS_ASSUMED,
    Code.INPUTS_IN_ONE_PROCESS,
    Code.LAYERS_NOT_TIMED,
    Code.NO_LEDGER,
    Code.OUTPUT_CUT,
    Code.OUTPUT_NOT_CHECKED,
    Code.PYTHON_ADDS,
    Code.STACKS_CUT,
    Code.STOPPED,
    Code.TOTAL_IN_DOUBT,
)
_SEVERITY_ORDER = ("error", "warning", "saving", "info")


def _finding_advice(finding: Finding) -> Advice:
    return Advice(finding.severity, finding.message, code=finding.code, command=finding.command)


def _findings(result: Result, *, brief: bool) -> list[Finding]:
    """Returns the findings. A `brief` report lacks the notes that change no decision."""
    return [one for one in result.findings if not (brief and one.severity == "info" and one.code in _BACKGROUND)]


def _growing_sites(result: Result) -> tuple[GrowingSite, ...]:
    if result.growth is None or result.growth.verdict != "grows":
        return ()
    return tuple(growing for growing in result.growth.sites if growing.site.function)


def _needs_action(finding: Finding, result: Result) -> bool:
    """Says whether a finding belongs under "What to do", or only informs."""
    if finding.code == Code.STEADY_GROWTH:
        return not _growing_sites(result)  # each of those has advice of its own
    if finding.code == Code.HEAP_NOT_TRACKED and result.run and result.run.attached:
        return True  # it says how to get the heap
    return finding.severity != "info" or finding.code in _NOTES_WITH_A_STEP


def _callers(growing: GrowingSite) -> str:
    """Returns a sentence with the stack as far as the site. What lies below that is containers and wrappers."""
    functions = list(growing.stack)
    if growing.site.function in functions:
        functions = functions[: functions.index(growing.site.function) + 1]
    if len(functions) < 2:
        return ""
    return f" Its stack: {' > '.join(place(function, None) for function in functions[-_MOST_CALLERS:])}."


def _growing_site_advice(growing: GrowingSite) -> Advice:
    how = "by enlarging its blocks"
    if growing.bytes_each:
        how = f"in blocks of {size(growing.bytes_each)}"
    heading = f"Free or limit what {place(growing.site.function or '', growing.site.source)} keeps"
    return Advice("warning", f"It gains {rate(growing.bytes_per_second)}, {how}.{_callers(growing)}", heading)


def _is_short_of_memory(result: Result) -> bool:
    if result.status == "out-of-memory":
        return True
    return result.fit is not None and result.fit.verdict == "does-not-fit"


def _where_to_start(result: Result) -> Iterator[Advice]:
    """Yields advice on the largest owner that the program can change, if that is large enough to matter."""
    ranking = largest_owners(result)
    if ranking is None or not _is_short_of_memory(result):
        return
    places = (owner for owner in ranking.owners if owner.kind not in ("row", "rest") or owner in ranking.outside)
    owner = next(places, None)
    if owner is None:
        return
    taken = (owner.requested_bytes or 0) if ranking.is_ranked_by_request(owner) else ranking.size_of(owner)
    if taken >= _WORTH_STARTING_WITH * ranking.total:
        text = "It is the largest owner that the program can change."
        yield Advice("error", text, f"Make {owner_in_words(owner)} take less")


def advised_savings(result: Result) -> tuple[Saving, ...]:
    """Returns the savings that get advice of their own. A leak test has none, as it asks another question."""
    return () if result.leak else tuple(saving for saving in result.savings if not saving.step)[:_MOST_SAVINGS]


def _shrink_advice(result: Result) -> Iterator[Advice]:
    """Yields the one command that delivers all the savings of the plan."""
    planned = [saving for saving in result.savings if saving.step]
    if not planned or result.leak:
        return
    by_step: Counter[str | None] = Counter()
    for saving in planned:
        by_step[saving.step] += saving.bytes
    steps = ", ".join(f"{step} {size(saved)}" for step, saved in by_step.most_common())
    text = f"It writes a copy with the same output. By step: {steps}."
    heading = f"Save {size(by_step.total())} of heap with devprof shrink"
    yield Advice("saving", text, heading, command=result.shrink_command)


def _tuning_advice(result: Result) -> Iterator[Advice]:
    if result.engine and not (result.shrink or result.leak or result.error):
        text = "devprof shrink tries each of them on the board, and shows memory against time."
        yield Advice("saving", text, "The engine's settings may save memory", command=result.shrink_command)


def _model_advice(result: Result) -> Iterator[Advice]:
    """Yields the command that tunes the largest model of an application, if that is much of the whole."""
    for model in result.models[:1]:
        if model.bytes >= _WORTH_STARTING_WITH * (PEAK_RSS.read(result) or 0) and not (result.shrink or result.leak):
            heading = f"The model {place(posixpath.basename(model.path), None)} holds {size(model.bytes)}"
            text = "devprof shrink finds the settings with which it takes the least."
            yield Advice("saving", text, heading, command=model.shrink_command)


def _using_the_settings(shrink: Shrink, *, brief: bool) -> Iterator[Advice]:
    flags = " ".join(f"--set {key}={value}" for key, value in shrink.settings.items())
    if brief:  # the code is long, and its lines cannot be wrapped
        files = "settings.sh" if "sh" in shrink.snippets else "settings.c and settings.py"
        text = f"The code that sets them is in {files}, in {shrink.folder}. For devprof, they are {flags}."
        yield Advice("saving", text, f"Run {shrink.project} with these settings")
        return
    text = f"These lines and any converted files are in {shrink.folder}. For devprof, they are {flags}."
    if "sh" in shrink.snippets:
        text = f"This line is in {shrink.folder}/settings.sh. For devprof, the settings are {flags}."
        yield Advice("saving", f"{text}\n{shrink.snippets['sh']}", "Run llama.cpp with these flags")
        return
    yield Advice("saving", f"{text}\n{shrink.snippets['c']}", f"Load {shrink.project} like this in C")
    yield Advice("saving", f"In the same folder:\n{shrink.snippets['python']}", "Or in Python")


def _using_the_copy(result: Result, *, brief: bool) -> Iterator[Advice]:
    if result.shrink and result.shrink.environment_file:
        variables = " ".join(f"{name}={value}" for name, value in result.shrink.settings.items())
        text = f"They are in {result.shrink.environment_file}, which systemd's EnvironmentFile= reads."
        yield Advice(
            "saving", (" " if brief else "\n").join((text, variables)), "Start it with these environment variables"
        )
    elif result.shrink and result.shrink.snippets:
        yield from _using_the_settings(result.shrink, brief=brief)
    elif result.shrink and result.shrink.project:
        text = f"Build {result.shrink.project} with its own Makefile, or apply {result.shrink.patch} with `patch -p1`."
        yield Advice("saving", text, "Use the copy in place of the project")


def _saving_advice(saving: Saving) -> Advice:
    text = saving.advice
    if saving.site:
        text += f" See {short_source(saving.site)}."
    return Advice("saving", text, f"Save up to {size(saving.bytes)} in {saving.name}")


def what_to_do(result: Result, *, brief: bool = False) -> list[Advice]:
    """Returns the advice for a result, the most pressing first."""
    found = [
        *map(_growing_site_advice, _growing_sites(result)[:_MOST_GROWING_SITES]),
        *(_finding_advice(finding) for finding in _findings(result, brief=brief) if _needs_action(finding, result)),
        *_where_to_start(result),
        *_using_the_copy(result, brief=brief),
        *_shrink_advice(result),
        *_tuning_advice(result),
        *_model_advice(result),
        *map(_saving_advice, advised_savings(result)),
    ]
    return sorted(found, key=lambda advice: _SEVERITY_ORDER.index(advice.severity))


def other_findings(result: Result, *, brief: bool = False) -> list[Advice]:
    """Returns the findings that `what_to_do` does not have."""
    findings = [finding for finding in _findings(result, brief=brief) if not _needs_action(finding, result)]
    return [_finding_advice(finding) for finding in findings if not (brief and finding.code == Code.STEADY_GROWTH)]
