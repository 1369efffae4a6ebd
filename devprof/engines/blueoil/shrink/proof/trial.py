"""Builds and runs the original and a copy on one target, and holds the copy to all the checks."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from devprof.build.project import forget_builds, reuse_objects
from devprof.build.recipe import LibraryKind, MakeProject, Variant
from devprof.build.toolchain import find_toolchain
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.project.build import MakePreparer
from devprof.engines.blueoil.shrink.planning.outline_reader import read_outline
from devprof.engines.blueoil.shrink.planning.plan import ShrinkPlan
from devprof.engines.blueoil.shrink.planning.savings import predicted_overruns
from devprof.engines.blueoil.shrink.proof.checks import CheckFailed, Prover, check_binary, check_overlaps
from devprof.engines.blueoil.shrink.proof.libraries import Application, LibraryBuilder, library_kinds
from devprof.engines.blueoil.shrink.proof.library_check import LibraryProof, LibraryRun, LibraryRuns, check_libraries
from devprof.engines.blueoil.shrink.proof.observation import Experiment, Probe
from devprof.engines.blueoil.shrink.proof.probes import (
    ProbeProject,
    copy_probe,
    original_probe,
    runnable_original,
    tensor_shapes,
)
from devprof.engines.blueoil.shrink.proof.reference import INPUTS_AND_AGAIN, Reference
from devprof.engines.blueoil.shrink.proof.timing import InferenceTimes, time_both
from devprof.engines.interface import Case, Feeder, Preparer
from devprof.engines.prediction import Prediction
from devprof.engines.shrinking import TargetRunner, shrink_figures
from devprof.errors import BuildError
from devprof.model import Estimate, Result, ShrinkCheck, ShrinkFigures

Applications = Mapping[LibraryKind, Application | BuildError]


class Probes(NamedTuple):
    original: Probe
    copy: Probe


class TargetTrial:
    """Proves copies of a project on one target.

    What is learnt of the original is kept, for the next copy if one fails. `checks` and `libraries` are those of the
    last copy.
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
        self._original_libraries, self.copy_libraries = (
            LibraryBuilder(scratch / f"{name}-libraries", f"the {name}", self.outline, machine, runner.task)
            for name in ("original", "copy")
        )
        self._original_runs: dict[LibraryKind, LibraryRun] = {}
        self._original_probe: Probe | None = None
        self._reference: Reference | None = None
        self._before: Result | None = None
        self._times: InferenceTimes | None = None
        self.after: Result | None = None
        self.checks: list[ShrinkCheck] = []
        self.libraries = LibraryProof()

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
        preparer = MakePreparer(project)
        self._build(preparer)
        return Probe(self.runner, preparer, self._input, self._scratch)

    def _build(self, preparer: Preparer) -> None:
        preparer.prepare(self.runner.machine, self.runner.task)

    def build_probes(self, plan: ShrinkPlan) -> Probes:
        """Builds the copy's probe, and the original with its probe unless an earlier copy has needed those."""
        if self._original_probe is None:
            self._build(MakePreparer(self._project))
            self._original_probe = self._probe("the original", original_probe(self.outline), self._project)
        return Probes(self._original_probe, self._probe("the copy", copy_probe(plan, self.outline), self._derived[-1]))

    def prover(self, plan: ShrinkPlan, probes: Probes) -> Prover:
        """Returns the prover of a plan, during a visit. The first one runs the original."""
        if self._reference is None:
            self.runner.task.stage("prove", "running the original")
            self._reference = Reference(probes.original, self.outline, self._scratch / "output.npy")
        return Prover(probes.copy, self._reference, self.outline, plan.target(self.outline).layout)

    def _measure_both(self, copy: BlueoilProject, prover: Prover) -> ShrinkCheck:
        case = Case("input", self._input, prover.reference.expected)
        if self._before is None:
            self._before = self.runner.measure(self._project.root, case, before=True)
        self.after = self.runner.measure(copy.root, case, before=False)
        return check_binary(self._before, self.after, original_overruns=bool(predicted_overruns(self.outline)))

    @contextlib.contextmanager
    def visit(self, programs: Sequence[Preparer], applications: Applications) -> Iterator[None]:
        """Visits the board with programs that are built already, so that nothing is compiled under its lock."""
        with self.runner.visit():
            for program in programs:
                self.runner.stage(program)
            for application in applications.values():
                if isinstance(application, Application):
                    self.runner.stage(application, application.shared)
            yield

    def _run_library(self, application: Application | BuildError) -> LibraryRun:
        if isinstance(application, BuildError):
            return LibraryRun(failure=f"does not build ({application.message.splitlines()[0]})")
        self.runner.task.stage("prove", "checking: libraries")
        probe = Probe(self.runner, application, self._input, self._scratch)
        return LibraryRun.of(probe.observe(Experiment("own", self.outline.config.threads, INPUTS_AND_AGAIN)))

    def run_libraries(self, applications: Applications) -> LibraryRuns:
        """Runs each library's application, during a visit."""
        return {kind: self._run_library(application) for kind, application in applications.items()}

    def run_original_libraries(self, kinds: Sequence[LibraryKind]) -> LibraryRuns:
        """Builds and runs libraries of the original, in a visit of their own, and once for all copies."""
        if new := [kind for kind in kinds if kind not in self._original_runs]:
            applications = self._original_libraries.build(self._project, runnable_original(self.outline), new)
            with self.visit((), applications):
                self._original_runs |= self.run_libraries(applications)
        return {kind: self._original_runs[kind] for kind in kinds}

    def _run_checks(self, plan: ShrinkPlan, copy: BlueoilProject) -> None:
        self.checks.append(check_overlaps(plan.target(self.outline).layout))
        probes = self.build_probes(plan)
        with self.visit([probe.preparer for probe in probes], {}):
            prover = self.prover(plan, probes)
            for check in (prover.check_guard_pages, prover.check_poison, prover.check_layers):
                self.checks.append(check())
            self.runner.task.stage("prove", "timing an inference")
            self._times = time_both(probes.original.observe, probes.copy.observe, self.outline.config.threads)
        self._build_from(self._derived[-1], copy)
        self._build(MakePreparer(copy))
        applications = self.copy_libraries.build(copy, {}, list(library_kinds(self._project, self.variant)))
        with self.visit([MakePreparer(self._project), MakePreparer(copy)], applications):
            self.checks.append(self._measure_both(copy, prover))
            runs = self.run_libraries(applications)
        self.libraries = check_libraries(runs, prover.reference.outputs, self.run_original_libraries)
        if self.libraries.check:
            self.checks.append(self.libraries.check)

    def prove(self, plan: ShrinkPlan, copy: BlueoilProject) -> None:
        """Runs the checks on a copy, and raises CheckFailed at the first that fails."""
        self.checks, self.after = [], None
        try:
            self._run_checks(plan, copy)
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
        self._original_libraries.clean_up()
        self.copy_libraries.clean_up()
        shutil.rmtree(self._scratch, ignore_errors=True)
