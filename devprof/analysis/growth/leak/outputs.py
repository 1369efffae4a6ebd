"""Reports the runs of a leak test in which the program found its own output wrong."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from devprof.analysis.reconcile.cross_check import output_mismatch
from devprof.analysis.reconcile.transcript import read_transcript
from devprof.base.text import listing
from devprof.base.units import plural
from devprof.engines.output_patterns import OutputPatterns
from devprof.model import Result


def with_wrong_outputs(
    result: Result, runs: Sequence[str], first_output: Iterable[str], patterns: OutputPatterns
) -> Result:
    """Returns the result with an error that names the `runs`, and quotes from the lines that the first printed."""
    mismatch = output_mismatch(read_transcript(first_output, patterns))
    which = f"{plural(len(runs), 'run')} of the leak test ({listing(list(runs))})"
    message = f"{which}; see wrong-outputs/. In {runs[0]}: {mismatch.message}"
    if result.run:
        result = replace(result, run=replace(result.run, output_check="failed"))
    return result.adding(replace(mismatch, message=message))
