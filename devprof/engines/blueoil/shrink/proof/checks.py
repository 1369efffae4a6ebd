"""The checks that a copy's program must pass on a target."""

from collections.abc import Sequence
from typing import NamedTuple

from devprof.base.text import listing
from devprof.base.units import exact, plural
from devprof.engines.blueoil.shrink.planning.outline import Outline
from devprof.engines.blueoil.shrink.proof.observation import POISONS, Experiment, Fault, Observation, Probe
from devprof.engines.blueoil.shrink.proof.reference import INPUTS, INPUTS_AND_AGAIN, Reference
from devprof.engines.shrinking import shrink_check
from devprof.engines.simulation.arena.check import clashes
from devprof.engines.simulation.arena.layout import Layout
from devprof.model import Code, Result, ShrinkCheck
from devprof.model.verdicts import Figure, Verdict, judge, worst

_OTHER_THREAD_COUNTS = (1, 3, 8)


class CheckFailed(Exception):
    """A check has failed. `step` and `slot` say where, as far as that is known."""

    def __init__(self, check: str, detail: str, step: int | None = None, slot: str | None = None) -> None:
        super().__init__(detail)
        self.check = shrink_check(check, Verdict.FAIL, detail)
        self.step, self.slot = step, slot


def none_of(faults: Sequence[object]) -> Verdict:
    """Judges a whole list of faults, which must be empty."""
    return judge(Figure.exact(len(faults)), 0)


def check_overlaps(layout: Layout) -> ShrinkCheck:
    """Checks that no two slots that are alive together overlap, without running anything."""
    found = list(clashes(layout))
    for one, other in found:
        raise CheckFailed("overlaps", f"{one.name} and {other.name} are alive together, and overlap")
    pairs = sum(slot.shares is not None for slot in layout.slots)
    detail = f"of {plural(len(layout.slots), 'slot')}, no two that are alive together overlap"
    if pairs:
        detail += f", but for {plural(pairs, 'listed pair')}"
    return shrink_check("overlaps", none_of(found), detail)


def thread_counts(outline: Outline) -> list[int]:
    """Returns the thread counts to run with: the target's own first, and then the others in rising order."""
    own = outline.config.threads
    if not outline.threads_can_vary:
        return [own]
    return [own, *(count for count in _OTHER_THREAD_COUNTS if count != own)]


def _with_threads(counts: Sequence[int]) -> str:
    *others, last = sorted(set(counts))
    if not others:
        return f"with {plural(last, 'thread')}"
    return f"with {', '.join(map(str, others))} and {last} threads"


class Prover(NamedTuple):
    """Runs the copy's probe on a layout. Each check raises CheckFailed if it fails."""

    probe: Probe
    reference: Reference
    outline: Outline
    layout: Layout

    def _access(self, fault: Fault) -> str:
        slot = next((slot for slot in self.layout.slots if slot.name == fault.slot), None)
        if slot is None:
            return f"ends with {fault.name}"
        if fault.step is None or not slot.first <= fault.step <= slot.last:
            return f"touches {slot.name}, which is not alive then"
        if fault.offset < 0:
            return f"reaches {exact(-fault.offset)} before the start of {slot.name}"
        return f"reaches past the {exact(slot.bytes)} of {slot.name}"

    def _check_ending(self, check: str, seen: Observation, threads: int) -> None:
        if fault := seen.fault:
            who = "the copy" if fault.step is None else f"the layer {self.outline.operations[fault.step].name}"
            detail = f"{who} {self._access(fault)}, {_with_threads([threads])}"
            raise CheckFailed(check, detail, fault.step, fault.slot)
        if not seen.finished:
            raise CheckFailed(check, f"the copy {seen.how_it_ended}")

    def _observe(self, check: str, experiment: Experiment) -> Observation:
        """Runs one experiment, and raises CheckFailed unless it finishes."""
        self.probe.runner.task.stage("prove", f"checking: {check}, {_with_threads([experiment.threads])}")
        seen = self.probe.observe(experiment, self.layout)
        self._check_ending(check, seen, experiment.threads)
        return seen

    def _compare(self, check: str, experiment: Experiment, seen: Observation) -> Verdict:
        """Holds each inference against the original's. Raises CheckFailed if one differs or is missing."""
        if len(seen.inferences) != len(experiment.inputs):
            printed = plural(len(seen.inferences), "inference")
            raise CheckFailed(check, f"the copy's output has the hashes of {printed}, and not {len(experiment.inputs)}")
        compared = (
            self.reference.difference(inference, which, experiment.threads)
            for which, inference in zip(experiment.inputs, seen.inferences, strict=True)
        )
        differences = [difference for difference in compared if difference]
        for difference in differences:
            output = self.outline.outputs.get(difference.layer) if difference.layer else None
            detail = f"{difference.place} differs from the original's, {_with_threads([experiment.threads])}"
            raise CheckFailed(check, detail, output.first if output else None)
        return none_of(differences)

    def _try(self, check: str, experiments: Sequence[Experiment]) -> Verdict:
        return worst([self._compare(check, each, self._observe(check, each)) for each in experiments])

    def check_guard_pages(self) -> ShrinkCheck:
        """Checks that no layer touches a byte outside its slots, with a guard page after and then before each."""
        counts = thread_counts(self.outline)
        experiments = [
            Experiment("after", threads, INPUTS[turn % len(INPUTS)], POISONS[turn % 2])
            for turn, threads in enumerate(counts)
        ]
        for threads in dict.fromkeys((counts[0], counts[-1])):
            experiments.append(Experiment("before", threads, poison=POISONS[1]))
        detail = f"no layer touches a byte before or after its slots, or a slot that is dead, {_with_threads(counts)}"
        return shrink_check("guard-pages", self._try("guard-pages", experiments), detail)

    def check_poison(self) -> ShrinkCheck:
        """Checks that no layer depends on dead bytes of the arena, by overwriting them before each step."""
        counts = thread_counts(self.outline)
        experiments = [
            Experiment("poison", threads, which, poison)
            for threads, which, poison in zip((counts[0], counts[-1]), INPUTS[1:], POISONS, strict=True)
        ]
        detail = "every layer is the same when all that is dead in the arena is overwritten before each, in two ways"
        return shrink_check("poison", self._try("poison", experiments), detail)

    def check_layers(self) -> ShrinkCheck:
        """Checks every layer in the real arena, on several inputs in one process."""
        experiment = Experiment("arena", self.outline.config.threads, INPUTS_AND_AGAIN)
        seen = self._observe("layers", experiment)
        verdict = self._compare("layers", experiment, seen)
        if seen.miscompiled:
            raise CheckFailed("layers", f"the copy's own table has {listing(sorted(seen.miscompiled))} otherwise")
        layers = plural(len(seen.inferences[0].layers), "layer")
        detail = f"{layers} and the output are bit for bit the original's, on {len(INPUTS)} inputs in one process"
        return shrink_check("layers", verdict, detail)


def _outcome(result: Result) -> tuple[int, str] | None:
    """Returns the program's exit status and output check, or None if it did not end by itself."""
    if result.run is None or result.run.exit_status is None:
        return None
    return result.run.exit_status, result.run.output_check


def _describe_outcome(result: Result) -> str:
    outcome = _outcome(result)
    if outcome is None:
        return f"does not end by itself ({result.status})"
    exit_status, output_check = outcome
    if output_check == "not-checked":
        return f"exits with {exit_status} and does not compare the original's output"
    relation = "agrees with" if output_check == "passed" else "differs from"
    return f"exits with {exit_status} and {relation} the original's output"


def _wrong_endings(before: Result, after: Result, *, original_overruns: bool) -> Figure:
    """Returns 0 if the copy's binary ended rightly, and 1 if it did not.

    A program that compares nothing shows that it has run the network only by exiting with 0.
    """
    outcome = _outcome(after)
    if outcome is None or not after.ran_to_end:
        return Figure.unknown("the copy did not run to its end")
    exit_status, output_check = outcome
    is_alike = outcome == _outcome(before)
    if output_check == "passed":
        return Figure.exact(not (is_alike or (original_overruns and exit_status == 0)))
    if output_check == "not-checked" and (exit_status or after.has(Code.OUTPUT_CUT)):
        return Figure.unknown("nothing shows that the copy has run the network")
    return Figure.exact(output_check == "failed" or not is_alike)


def check_binary(before: Result, after: Result, *, original_overruns: bool) -> ShrinkCheck:
    """Checks that the copy's own debug binary has the original's exit status and output check, and has not failed.

    Each binary was given the original's output as the one to expect. An original that overruns a buffer may end in
    any way, and the copy then passes by exiting with 0 and the right output.
    """
    verdict = judge(_wrong_endings(before, after, original_overruns=original_overruns), 0)
    described = _describe_outcome(after)
    detail = f"the copy's own binary {described}, and the original's {_describe_outcome(before)}"
    if verdict is not Verdict.PASS:
        raise CheckFailed("binary", detail)
    if _outcome(after) == _outcome(before):
        return shrink_check("binary", verdict, f"like the original's, the copy's binary {described}")
    return shrink_check("binary", verdict, f"{detail}, for it overruns a buffer")


def coverage(outline: Outline, *, banded: bool) -> tuple[str, str]:
    """Returns a sentence on what the checks have shown, and one on what they have not."""
    proved = (
        f"On this target and with this compiler, the copy's layers stay inside their slots, read nothing that is "
        f"dead, and are bit for bit the original's on {len(INPUTS)} inputs, {_with_threads(thread_counts(outline))}."
    )
    not_proved = (
        "Other inputs and thread counts rest on the plan and were not run, so a kernel whose accesses depend on the "
        "values could still go wrong."
    )
    if banded:
        not_proved += (
            " Where the original's own rounding of an exact half depends on the thread count, the copy rounds as "
            "the original does with one thread."
        )
    return proved, not_proved
