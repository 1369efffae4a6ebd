"""The source of the probes and the order of the checks, with no compiler and no target."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
from support import projects
from support.stripenet import outline_of

from devprof.base.progress import Task
from devprof.engines.blueoil.feed import TensorFeeder
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink
from devprof.engines.blueoil.shrink.planning.plan import make_plan
from devprof.engines.blueoil.shrink.proof import trial as trials
from devprof.engines.blueoil.shrink.proof.checks import CheckFailed
from devprof.engines.blueoil.shrink.proof.library_check import LibraryRun
from devprof.engines.blueoil.shrink.proof.observation import Observation
from devprof.engines.blueoil.shrink.proof.probes import original_probe
from devprof.engines.interface import Machine
from devprof.model import Execution, Result, ShrinkCheck
from devprof.target.arch import ARCHES

CHECKS = ["overlaps", "guard-pages", "poison", "layers", "binary", "libraries"]


@pytest.fixture
def project(tmp_path):
    return projects.chain(tmp_path / "net.prj", [(1, 2, 2, 4)] * 2)


def test_the_probe_replaces_the_programs_main_and_no_other_function_of_that_name(project):
    helper = "namespace selftest { int main() { return 5; } }\n"
    (project / "mains/main.cpp").write_text((project / "mains/main.cpp").read_text() + helper)
    main = original_probe(outline_of(project))["mains/main.cpp"].decode()
    assert main.count("devprof_probe::run<Network>(4, 16)") == 1
    assert helper in main and "nn.run" not in main


def test_a_main_in_the_networks_own_file_is_refused(project):
    source, main = project / "src/network.cpp", project / "mains/main.cpp"
    source.write_text(source.read_text() + main.read_text())
    main.write_text("")
    with pytest.raises(CannotShrink, match="Move that of src/network"):
        original_probe(outline_of(project))


@pytest.fixture
def trial(project, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "find_toolchain", lambda *_: None)
    monkeypatch.setattr(trials.TargetTrial, "_build_from", lambda *_: None)
    monkeypatch.setattr(trials.TargetTrial, "_build", lambda *_: None)
    monkeypatch.setattr(trials, "LibraryBuilder", lambda *_: SimpleNamespace(build=lambda *_: {}))
    runner = SimpleNamespace(
        machine=Machine(ARCHES["x86"]), task=Task("test"), visit=contextlib.nullcontext, stage=lambda _: None
    )
    return trials.TargetTrial(BlueoilProject(project), TensorFeeder(project), runner, tmp_path / "scratch/0", None)


def test_the_first_input_is_written_to_a_scratch_folder_that_is_not_there_yet(trial, tmp_path):
    assert np.load(tmp_path / "scratch/0/input.npy").shape == (1, 4)


@pytest.mark.parametrize("failing", [None, *CHECKS[1:]])
def test_the_checks_run_in_order_up_to_the_first_that_fails(trial, project, failing):
    def check(name):
        if name == failing:
            raise CheckFailed(name, "it differs")
        return ShrinkCheck(name=name, passed=True, detail="")

    def measure(network, case, *, before):
        wrong = failing == "binary" and not before
        return Result(run=Execution(exit_status=0, output_check="failed" if wrong else "passed"))

    probe = SimpleNamespace(observe=lambda experiment: Observation(), preparer=None)
    prover = SimpleNamespace(
        reference=SimpleNamespace(expected=None, outputs=("right",)),
        check_guard_pages=lambda: check("guard-pages"),
        check_poison=lambda: check("poison"),
        check_layers=lambda: check("layers"),
    )
    trial.prover, trial.runner.measure, trial._derived = lambda *_: prover, measure, [None]
    trial.build_probes = lambda plan: trials.Probes(probe, probe)
    trial.run_libraries = lambda _: {"shared": LibraryRun(("wrong" if failing == "libraries" else "right",))}
    trial.run_original_libraries = lambda _: {"shared": LibraryRun(("right",))}
    plan, copy = make_plan([trial.outline]), BlueoilProject(project)
    if failing:
        with pytest.raises(CheckFailed):
            trial.prove(plan, copy)
    else:
        trial.prove(plan, copy)
    made = CHECKS[: CHECKS.index(failing or "libraries") + 1]
    assert [(check.name, check.passed) for check in trial.checks] == [(name, name != failing) for name in made]
