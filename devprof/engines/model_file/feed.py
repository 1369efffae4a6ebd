"""The runner's inputs: the user's arrays, or else the shapes in which it makes up its own."""

from pathlib import Path
from typing import TYPE_CHECKING

from devprof.base.files import writing
from devprof.engines.interface import Case, Feed, Feeder
from devprof.engines.model_file import bundle
from devprof.engines.model_file.opened import OpenedModel
from devprof.engines.prediction import Prediction

if TYPE_CHECKING:
    from devprof.engines.model_file.arrays import GivenArray


def _write(path: Path, given: "list[GivenArray]") -> Path:
    with writing(path) as file:
        for name, array in given:
            bundle.write_array(file, name, array)
    return path


class ModelFeeder(Feeder):
    """Checks the user's arrays and writes them as bundles.

    Without the engine's extra the host cannot check them against the model, and leaves that to the runner.
    """

    suffixes = (".npy", ".npz")

    def __init__(self, model: OpenedModel) -> None:
        self._model = model

    def _inputs(self, path: Path) -> "list[GivenArray]":
        from devprof.engines.model_file.arrays import checked_inputs, read_arrays

        description = self._model.description
        return checked_inputs(path, description.inputs) if description else read_arrays(path)

    def _outputs(self, path: Path) -> "list[GivenArray]":
        from devprof.engines.model_file.arrays import read_arrays, with_names

        arrays, description = read_arrays(path), self._model.description
        return with_names(arrays, description.outputs, path, "output") if description else arrays

    def check(self, case: Case, prediction: Prediction) -> None:
        if case.input:
            self._inputs(case.input)
        if case.expected and case.expected.suffix != bundle.SUFFIX:
            self._outputs(case.expected)

    def _seeding_arguments(self, case: Case) -> tuple[str, ...]:
        arguments: list[str] = []
        if not case.input:
            for name, shape in self._model.shapes.items():
                arguments += ["--shape", name, "x".join(map(str, shape))]
        for spec in self._model.description.inputs if self._model.description else ():
            if spec.index_limit:
                arguments += ["--below", spec.name, str(spec.index_limit)]
        return tuple(arguments)

    def feed(self, case: Case, prediction: Prediction | None, scratch: Path) -> Feed:
        """Returns the files and arguments that give the runner its inputs and expected outputs.

        An empty file of inputs leaves them to the runner. `shrink` gives outputs that the runner has saved.
        """
        files = []
        if case.input or case.expected:
            files.append(_write(scratch / f"input{bundle.SUFFIX}", self._inputs(case.input) if case.input else []))
        if case.expected and case.expected.suffix == bundle.SUFFIX:
            files.append(case.expected)
        elif case.expected:
            files.append(_write(scratch / f"expected{bundle.SUFFIX}", self._outputs(case.expected)))
        return Feed(tuple(files), case.expected is not None, self._seeding_arguments(case), bundle.SUFFIX)
