"""A project as the static or shared library that an application links."""

from msgspec.structs import replace

from devprof.base.progress import Task
from devprof.build.recipe import LibraryKind, Variant
from devprof.engines.blueoil.predict import prediction_of, summary_of
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.project.build import make
from devprof.engines.interface import Machine, Program
from devprof.engines.prediction import Prediction
from devprof.errors import DevprofError

_SET_UP_FUNCTIONS = {"Network::Network": "construct", "Network::init": "init"}


class ProjectLibrary:
    def __init__(self, project: BlueoilProject) -> None:
        self._project = project

    def _variant(self, machine: Machine) -> Variant:
        """Returns the library's variant, or the binary's if the Makefile has no rule for a library.

        Older Makefiles give a library other flags than the binary. One may also have been built without make.
        """
        variant = Variant(machine.arch, machine.toolchain.flags, "shared")
        try:
            self._project.recipe(variant)
        except DevprofError:
            return variant._replace(library=None)
        return variant

    def estimate(self, machine: Machine) -> Prediction:
        """Estimates the library's buffers, and not RSS, as what the application takes is not in the project."""
        summary = summary_of(self._project, self._variant(machine), machine.threads, machine.cores)
        prediction = prediction_of(summary, machine)
        estimate = replace(
            prediction.estimate, rss_bytes=None, anonymous_bytes=None, rss_parts=(), tolerance_bytes=None, baseline=None
        )
        return replace(prediction, estimate=estimate, set_up_functions=_SET_UP_FUNCTIONS, dumps=None)

    def build(self, machine: Machine, kind: LibraryKind, task: Task) -> Program:
        return make(self._project, Variant(machine.arch, machine.toolchain.flags, kind), machine, task)
