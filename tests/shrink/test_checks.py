"""Each check of the proof, on made-up results and made-up output of the probes."""

from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from support.outlines import LAYERS, outline

from devprof.base.progress import Task
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink
from devprof.engines.blueoil.shrink.proof.checks import CheckFailed, Prover, check_binary, check_overlaps
from devprof.engines.blueoil.shrink.proof.observation import Probe
from devprof.engines.blueoil.shrink.proof.reference import Reference
from devprof.engines.shrinking import ProgramRun
from devprof.engines.simulation.arena.layout import Layout, Slot
from devprof.model import Code, Execution, Finding, Result

SLOTS = [Slot("conv", 256, 0, 1), Slot("relu", 256, 1, 2), Slot("scratch", 128, 0, 0)]
LAYOUT = Layout(SLOTS, {"conv": 0, "relu": 256, "scratch": 256})


def failure_of(check):
    with pytest.raises(CheckFailed) as failure:
        check()
    assert not failure.value.check.passed
    return failure.value


def right(run):
    """Returns what a correct probe prints. Each hash is the layer's name and the number of the input."""
    lines = []
    for which in run.inputs:
        lines += [*(f"layer {name} {name}{which}" for name in LAYERS), f"output out{which}"]
    return "".join(f"probe: {line}\n" for line in [*lines, "done"])


def changed(old, new, when=lambda run: True):
    return lambda run: right(run).replace(old, new) if when(run) else right(run)


class Target:
    """Stands in for a target on which a probe prints what `program` returns. `runs` are those that were made."""

    name, task = "the-board", Task("test")

    def __init__(self, program):
        self._program, self.runs = program, []

    def run(self, preparer, files, variables):
        mode, inputs, poison = (variables[f"PROBE_{name}"] for name in ("MODE", "INPUTS", "POISON"))
        run = SimpleNamespace(mode=mode, inputs=inputs, poison=int(poison), threads=int(variables["OMP_NUM_THREADS"]))
        self.runs.append(run)
        return ProgramRun(self._program(run), "exited with 7")

    def fetch(self, name, destination):
        destination.write_bytes(np.float32([1, 2]).tobytes())


@pytest.fixture
def prove(tmp_path):
    def prover(copy=right, original=right, **options):
        network = replace(outline(**options), trace=SimpleNamespace(shape_of=lambda side: (1, 2)))
        old, new = (Probe(Target(program), None, tmp_path / "input.npy", tmp_path) for program in (original, copy))
        return Prover(new, Reference(old, network, tmp_path / "expected.npy"), network, LAYOUT)

    return prover


@pytest.mark.parametrize(
    ("second", "offset", "passes"),
    [
        (Slot("b", 64, 1, 2), 128, True),
        (Slot("b", 64, 1, 2), 0, True),
        (Slot("b", 64, 1, 2), 127, False),
        (Slot("b", 64, 1, 2), 1, False),
        (Slot("b", 64, 1, 2), 64, False),
        (Slot("b", 64, 2, 2), 64, True),
        (Slot("b", 64, 1, 2, shares="a"), 64, True),
        (Slot("b", 64, 1, 2, shares="a"), 68, False),
        (Slot("b", 60, 1, 2, shares="a"), 64, False),
        (Slot("b", 64, 1, 2, shares="c"), 64, False),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_slots_that_are_alive_together_may_overlap_only_as_an_exact_listed_pair(second, offset, passes, order):
    layout = Layout([Slot("a", 64, 0, 1), second][::order], {"a": 64, "b": offset})
    check = check_overlaps(layout) if passes else failure_of(lambda: check_overlaps(layout)).check
    assert (check.name, check.passed) == ("overlaps", passes)


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        (
            "guard-pages",
            [
                ("after", 2, "0", 0xFF),
                ("after", 1, "1", 0x7B),
                ("after", 3, "2", 0xFF),
                ("after", 8, "0", 0x7B),
                ("before", 2, "0", 0x7B),
                ("before", 8, "0", 0x7B),
            ],
        ),
        ("poison", [("poison", 2, "1", 0xFF), ("poison", 8, "2", 0x7B)]),
        ("layers", [("arena", 2, "0120", 0xFF)]),
    ],
)
def test_a_check_makes_these_runs_and_fails_if_any_one_of_them_is_wrong(prove, name, runs):
    method, prover = "check_" + name.replace("-", "_"), prove()
    check = getattr(prover, method)()
    assert (check.name, check.passed) == (name, True)
    assert [(run.mode, run.threads, run.inputs, run.poison) for run in prover.probe.runner.runs] == runs
    for wrong in prover.probe.runner.runs:
        failure = failure_of(getattr(prove(changed("relu relu", "relu x", wrong.__eq__)), method))
        assert (failure.check.name, failure.step, "relu differs" in str(failure)) == (name, 1, True)


def test_a_program_with_its_own_thread_count_is_run_with_no_other(prove):
    prover = prove(threads=4, threads_can_vary=False)
    assert prover.check_guard_pages().detail.endswith("with 4 threads")
    assert [(run.mode, run.threads) for run in prover.probe.runner.runs] == [("after", 4), ("before", 4)]


@pytest.mark.parametrize(
    ("old", "new", "step", "words"),
    [
        ("output out1", "output x", None, "the output differs"),
        ("probe: layer dense dense2\n", "", 2, "dense differs"),
        ("probe: done\n", "", None, "the copy exited with 7"),
        ("probe: output out1\n", "", None, "the hashes of 3 inferences, and not 4"),
        ("done", "unable to map memory", None, "the copy was unable to map memory"),
        ("done", "compiled relu\nprobe: done", None, "own table has relu otherwise"),
    ],
)
def test_a_copy_that_prints_anything_else_fails(prove, old, new, step, words):
    failure = failure_of(prove(changed(old, new)).check_layers)
    assert failure.step == step and words in str(failure)


@pytest.mark.parametrize(
    ("fault", "step", "slot", "words"),
    [
        ("11 0 scratch 192", 0, "scratch", "the layer conv reaches past the 128 B of scratch, with 2 threads"),
        ("11 1 conv -4", 1, "conv", "the layer relu reaches 4 B before the start of conv"),
        ("11 2 conv 0", 2, "conv", "the layer dense touches conv, which is not alive then"),
        ("11 0 relu 0", 0, "relu", "the layer conv touches relu, which is not alive then"),
        ("6 -1 - 0", None, None, "the copy ends with SIGABRT"),
    ],
)
def test_a_fault_fails_the_check_and_names_its_layer_and_slot(prove, fault, step, slot, words):
    failure = failure_of(prove(lambda run: f"probe: fault {fault}\n").check_guard_pages)
    assert (failure.step, failure.slot) == (step, slot) and words in str(failure)


def test_a_copy_may_round_otherwise_with_other_threads_only_as_the_original_does(prove):
    rounding = changed("relu relu", "relu rounded", lambda run: run.threads == 8)
    assert prove(rounding, original=rounding).check_poison().passed
    assert "with 8 threads" in str(failure_of(prove(rounding).check_poison))


def test_the_originals_output_is_kept_as_the_one_to_expect(prove):
    assert np.load(prove().reference.expected).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("original", "words"),
    [
        (changed("probe: done\n", ""), "exited with 7 on the-board"),
        (changed("probe: output out1\n", ""), "hashes of the original's layers are missing"),
        (changed("probe: layer relu relu1\n", ""), "hashes of the original's layers are missing"),
        (changed("probe: layer", "lost"), "hashes of the original's layers are missing"),
        (lambda run: "probe: fault 11 1 - 0\n", "ends with SIGSEGV in the layer relu"),
        (lambda run: "probe: fault 6 -1 - 0\n", "ends with SIGABRT outside its layers"),
        (lambda run: right(run).replace("relu0", "stale", 1), "same input again, first in relu"),
        (lambda run: right(run).replace("out1", "out0").replace("out2", "out0"), "one output for 3 different inputs"),
    ],
)
def test_an_original_that_is_no_standard_is_refused(prove, original, words):
    with pytest.raises(CannotShrink, match=words):
        prove(original=original)


def ended(exit_status, output_check):
    return Result(run=Execution(exit_status=exit_status, output_check=output_check))


RIGHT, WRONG, UNCHECKED = ended(0, "passed"), ended(0, "failed"), ended(0, "not-checked")
KILLED = Result(status="crashed", run=Execution(signal=11, output_check="passed"))
NEVER_RAN = Result(status="crashed")
REFUSED, CUT = ended(255, "not-checked"), UNCHECKED.adding(Finding.of(Code.OUTPUT_CUT, "It printed much."))


@pytest.mark.parametrize(
    ("original", "copy", "overruns"),
    [(RIGHT, RIGHT, False), (UNCHECKED, UNCHECKED, False), (KILLED, RIGHT, True), (WRONG, RIGHT, True)],
)
def test_a_binary_passes_if_it_ends_as_the_original_or_mends_its_overrun(original, copy, overruns):
    check = check_binary(original, copy, original_overruns=overruns)
    assert (check.name, check.passed, "overruns a buffer" in check.detail) == ("binary", True, overruns)


@pytest.mark.parametrize(
    ("original", "copy", "overruns"),
    [
        (RIGHT, WRONG, False),
        (WRONG, WRONG, False),
        (REFUSED, REFUSED, False),
        (CUT, CUT, False),
        (RIGHT, UNCHECKED, False),
        (RIGHT, ended(1, "passed"), False),
        (RIGHT, KILLED, False),
        (KILLED, KILLED, False),
        (NEVER_RAN, NEVER_RAN, False),
        (KILLED, RIGHT, False),
        (KILLED, KILLED, True),
        (KILLED, WRONG, True),
        (KILLED, UNCHECKED, True),
        (KILLED, ended(1, "passed"), True),
    ],
)
def test_a_binary_that_ends_otherwise_fails(original, copy, overruns):
    assert failure_of(lambda: check_binary(original, copy, original_overruns=overruns)).check.name == "binary"
