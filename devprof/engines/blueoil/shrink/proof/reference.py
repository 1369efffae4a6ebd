"""Runs the original on a target, for the values that the copy must give too."""

from pathlib import Path
from typing import NamedTuple

from devprof.base.files import write_file
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink, Outline
from devprof.engines.blueoil.shrink.proof.observation import OUTPUT_FILE, Experiment, Inference, Observation, Probe
from devprof.engines.blueoil.shrink.proof.probes import tensor_shapes
from devprof.formats import npy

INPUTS = "012"
# The first comes again after the others, to show anything that an inference leaves behind.
INPUTS_AND_AGAIN = INPUTS + INPUTS[0]


class Difference(NamedTuple):
    """The first layer in which two inferences differ. `layer` is None if only the network's output does."""

    layer: str | None

    @property
    def place(self) -> str:
        return self.layer or "the output"


def first_difference(found: Inference, expected: Inference) -> Difference | None:
    """Returns where two inferences first differ, or None if they are the same."""
    for name, value in expected.layers.items():
        if found.layers.get(name) != value:
            return Difference(name)
    return Difference(None) if found.output != expected.output else None


class Reference:
    """The hashes that the original computes on a target. `expected` is a file with its output for the first input.

    `outputs` are the hashes of its output for `INPUTS_AND_AGAIN`.

    Making one raises CannotShrink if the original fails, is not repeatable or ignores its input.
    """

    def __init__(self, probe: Probe, outline: Outline, expected: Path) -> None:
        self.probe, self._outline = probe, outline
        *inferences, again = self._run(outline.config.threads, INPUTS_AND_AGAIN)
        self._known = {outline.config.threads: inferences}
        self._check_that_it_is_a_function(inferences, again)
        self.expected = expected
        self.outputs = tuple(inference.output for inference in (*inferences, again))
        probe.runner.fetch(OUTPUT_FILE, expected)
        write_file(expected, npy.float32_header(tensor_shapes(outline)[1]) + expected.read_bytes())

    def _failure(self, seen: Observation) -> CannotShrink:
        if seen.fault is None:
            return CannotShrink(
                f"The original {seen.how_it_ended} on {self.probe.runner.name}, so there is nothing to compare a copy "
                "with. If it does not fit there, shrink it for a larger or a virtual board of the same architecture."
            )
        where = "outside its layers"
        if seen.fault.step is not None:
            where = f"in the layer {self._outline.operations[seen.fault.step].name}"
        return CannotShrink(
            f"The original ends with {seen.fault.name} {where}, so there is nothing to compare a copy with. "
            "`devprof flash-and-measure --deep` may show why."
        )

    def _run(self, threads: int, inputs: str) -> list[Inference]:
        seen = self.probe.observe(Experiment("own", threads, inputs))
        if not seen.finished:
            raise self._failure(seen)
        names = {tuple(inference.layers) for inference in seen.inferences}
        if len(seen.inferences) != len(inputs) or len(names) != 1 or () in names:
            raise CannotShrink(
                "Some of the hashes of the original's layers are missing from its output, so there is nothing to "
                "compare a copy with. If run() prints much, make it print less."
            )
        return seen.inferences

    def _check_that_it_is_a_function(self, inferences: list[Inference], again: Inference) -> None:
        if difference := first_difference(again, inferences[0]):
            raise CannotShrink(
                f"The original gives other values when it is run on the same input again, first in {difference.place}. "
                "So it reads memory that it has not written, or keeps a state, and no copy can be shown to give the "
                "same. If that layer adds into its output, set the output to zero first."
            )
        if len({inference.output for inference in inferences}) == 1:
            raise CannotShrink(
                f"The original gives one output for {len(inferences)} different inputs, which would hide any fault "
                "of a copy. Give an input that it responds to, with --input."
            )

    def difference(self, found: Inference, which: str, threads: int) -> Difference | None:
        """Returns where an inference on one of `INPUTS` first differs from the original's, or None if it does not.

        The original's own rounding may depend on the number of threads. So before a difference counts, the original is
        run with as many.
        """
        usual = self._known[self._outline.config.threads]
        if first_difference(found, usual[INPUTS.index(which)]) is None:
            return None
        if threads not in self._known:
            self._known[threads] = self._run(threads, INPUTS)
        return first_difference(found, self._known[threads][INPUTS.index(which)])
