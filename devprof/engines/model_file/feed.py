"""The runner's inputs: the user's arrays, or else the shapes in which it makes up its own."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from devprof.base.files import writing
from devprof.engines.interface import Case, Feed, Feeder
from devprof.engines.model_file import bundle
from devprof.engines.model_file.opened import OpenedModel
from devprof.engines.prediction import Prediction

if TYPE_CHECKING:
    from devprof.engines.model_file.arrays import GivenArray


def _write(path: Path, cases: "Iterable[list[GivenArray]]") -> Path:
    """Writes a bundle with the arrays of each case as those of one inference."""
    with writing(path) as file:
        for number, given in enumerate(cases):
            for name, array in given:
                bundle.write_array(file, name, array, number)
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

    def together(self, cases: Sequence[Case]) -> Case | None:
        """Returns the case that has the inputs one after another, as a service does.

        Unless values may decide sizes, one input of each shape stands for all of that shape. The smallest comes
        first, which is the worst order: an arena keeps a region for each new high.
        """
        model = self._model
        if model.description and not model.sized_by_values:
            by_shape = zip((tuple(sorted(shapes.items())) for shapes in model.given_shapes), cases, strict=True)
            cases = list(dict(by_shape).values())
        if len(cases) < 2:
            return None
        return Case("together", parts=tuple(sorted(cases, key=self._input_bytes)))

    def _input_bytes(self, case: Case) -> int:
        return sum(array.nbytes for _, array in self._inputs(case.input)) if case.input else 0

    def _arguments(self, case: Case) -> tuple[str, ...]:
        """Returns the runner's arguments for the inputs that it makes up, and for judging the outputs."""
        model, arguments = self._model, list[str]()
        given = model.given_shapes if case.input or case.parts else []
        for name, shape in model.shapes.items():
            if not given or any(name not in shapes for shapes in given):
                arguments += ["--shape", name, "x".join(map(str, shape))]
        for spec in model.description.inputs if model.description else ():
            if spec.index_limit:
                arguments += ["--below", spec.name, str(spec.index_limit)]
        for spec in model.description.outputs if model.description else ():
            if spec.is_quantized:
                arguments += ["--quantized", spec.name]
        return tuple(arguments)

    def _write_expected(self, path: Path, case: Case, outputs: "list[GivenArray]") -> Path:
        """Writes the expected outputs, each label with the others that rounding could give in its place."""
        from devprof.engines.model_file.arrays import with_ties

        description = self._model.description
        tied = description.tied_labels(dict(self._inputs(case.input))) if description and case.input else {}
        with writing(path) as file:
            for name, array in outputs:
                choices = with_ties(array, tied[name]) if name in tied else None
                if choices is None:
                    bundle.write_array(file, name, array)
                else:
                    bundle.write_array(file, name, choices, ties=choices.shape[-1] - 1)
        return path

    def feed(self, case: Case, prediction: Prediction | None, scratch: Path) -> Feed:
        """Returns the files and arguments that give the runner its inputs and expected outputs.

        An empty file of inputs leaves them to the runner. `shrink` gives outputs that the runner has saved.
        """
        files, inputs = [], [part.input for part in case.parts or [case] if part.input]
        if inputs or case.expected:
            files.append(_write(scratch / f"input{bundle.SUFFIX}", map(self._inputs, inputs)))
        if case.expected and case.expected.suffix == bundle.SUFFIX:
            files.append(case.expected)
        elif case.expected:
            files.append(self._write_expected(scratch / f"expected{bundle.SUFFIX}", case, self._outputs(case.expected)))
        return Feed(tuple(files), case.expected is not None, self._arguments(case), bundle.SUFFIX)
