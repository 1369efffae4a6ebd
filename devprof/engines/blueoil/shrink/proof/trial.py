"""Builds and runs the original and a copy on one target, and holds the copy to all five checks."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from devprof.build.project import forget_builds, reuse_objects
from devprof.build.recipe import MakeProject, Variant
from devprof.build.toolchain import find_toolchain
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.project.build import MakePreparer, make
from devprof.engines.blueoil.shrink.planning.outline_reader import read_outline
from devprof.engines.blueoil.shrink.planning.plan import ShrinkPlan
from devprof.engines.blueoil.shrink.planning.savings import predicted_overruns
from devprof.engines.blueoil.shrink.proof.checks import CheckFailed, Prover, check_binary, check_overlaps
from devprof.engines.blueoil.shrink.proof.observation import Probe
from devprof.engines.blueoil.shrink.proof.probes import ProbeProject, copy_probe, original_probe, tensor_shapes
from devprof.engines.blueoil.shrink.proof.reference import Reference
from devprof.engines.blueoil.shrink.proof.timing import InferenceTimes, time_both
from devprof.engines.interface import Case, Feeder
from devprof.engines.prediction import Prediction
from devprof.engines.shrinking import TargetRunner, shrink_figures
from devprof.model import Estimate, Result, ShrinkCheck, ShrinkFigures


class TargetTrial:
    """Proves copies of a project on one target.

    What is learnt of the original is kept, for the next copy if one fails. `checks` are those of the last copy.
    """

    def __init__(
        self, project: BlueoilProject, feeder: Feeder, runner: TargetRunner, scratch: Path, given: Path | None
    ) -> None:
        machine = runner.machine
        self._project, self.runner, self._scratch = project, runner, scratch
        self.variant = Variant(machine.arch, machine.toolchain.flags)
        self._toolchain = find_toolchain(machine.toolchain, machine.arch.isa)
        self._derived: list[MakeProject] = []
        self.outline = read_outline(project.read(self.variant, machine.threads, machine.cores))
        self._input = self._first_input(feeder, given)
        self._reference: Reference | None = None
        self._before: Result | None = None
        self._times: InferenceTimes | None = None
        self.after: Result | None = None
        self.checks: list[ShrinkCheck] = []

    def _first_input(self, feeder: Feeder, given: Path | None) -> Path:
        case = Case("input", given or feeder.default_case().input)
        shapes = Prediction(estimate=Estimate(persistent_bytes=None), input_shape=tensor_shapes(self.outline)[0])
        feeder.check(case, shapes)
        self._scratch.mkdir(parents=True, exist_ok=True)
        return feeder.feed(case, shapes, self._scratch).files[0]

    def _build_from(self, base: MakeProject, project: MakeProject) -> None:
        """Reuses the objects of `base`, so that only the files in which `project` differs will be compiled."""
        self._derived.append(project)
        reuse_objects(base, project, self.variant, self._toolchain)

    def _probe(self, name: str, changed: Mapping[str, bytes], base: MakeProject) -> Probe:
        project = ProbeProject(self._scratch / name, f"the probe of {name}", self._project, changed)
        self._build_from(base, project)
        return Probe(self.runner, MakePreparer(project), self._input, self._scratch)

    def reference(self) -> Reference:
        if self._reference is None:
            make(self._project, self.variant, self.runner.machine, self.runner.task)
            probe = self._probe("the original", original_probe(self.outline), self._project)
            self.runner.task.stage("prove", "running the original")
            self._reference = Reference(probe, self.outline, self._scratch / "output.npy")
        return self._reference

    def prover(self, plan: ShrinkPlan) -> Prover:
        reference = self.reference()
        probe = self._probe("the copy", copy_probe(plan, self.outline), self._derived[-1])
        return Prover(probe, reference, self.outline, plan.target(self.outline).layout)

    def _measure_both(self, copy: BlueoilProject, prover: Prover) -> ShrinkCheck:
        case = Case("input", self._input, prover.reference.expected)
        if self._before is None:
            self._before = self.runner.measure(self._project.root, case, before=True)
        self._build_from(self._derived[-1], copy)
        self.after = self.runner.measure(copy.root, case, before=False)
        return check_binary(self._before, self.after, original_overruns=bool(predicted_overruns(self.outline)))

    def prove(self, plan: ShrinkPlan, copy: BlueoilProject) -> None:
        """Runs the five checks on a copy, and raises CheckFailed at the first that fails."""
        self.checks, self.after = [], None
        try:
            self.checks.append(check_overlaps(plan.target(self.outline).layout))
            prover = self.prover(plan)
            for check in (prover.check_guard_pages, prover.check_poison, prover.check_layers):
                self.checks.append(check())
            self.runner.task.stage("prove", "timing an inference")
            self._times = time_both(prover.reference.probe.observe, prover.probe.observe, self.outline.config.threads)
            self.checks.append(self._measure_both(copy, prover))
        except CheckFailed as failure:
            self.checks.append(failure.check)
            raise

    @property
    def before_figures(self) -> ShrinkFigures:
        return shrink_figures(self._before, self._times.before if self._times else None, before=True)

    @property
    def after_figures(self) -> ShrinkFigures:
        return shrink_figures(self.after, self._times.after if self._times else None, before=False)

    def measured_copy(self) -> Result:
        """Returns the measurement of the copy, without the paths of its build, which does not outlast the command."""
        assert self.after and self.after.build
        build = replace(self.after.build, elf=None, stripped_elf=None, log=None)
        return replace(self.after, program=self._project.name, build=build)

    def clean_up(self) -> None:
        for project in self._derived:
            forget_builds(project, self.variant, self._toolchain)
        shutil.rmtree(self._scratch, ignore_errors=True)
