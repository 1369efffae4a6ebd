"""The check that a copy's libraries give the original's output."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from devprof.build.recipe import LibraryKind
from devprof.engines.blueoil.shrink.proof.checks import CheckFailed, none_of
from devprof.engines.blueoil.shrink.proof.observation import Observation
from devprof.engines.blueoil.shrink.proof.reference import INPUTS, INPUTS_AND_AGAIN
from devprof.engines.shrinking import shrink_check
from devprof.model import ShrinkCheck


class LibraryRun(NamedTuple):
    """The hashes of a library's outputs. If it has none, `failure` says why, in words that follow its name."""

    outputs: tuple[str, ...] = ()
    failure: str = ""

    @classmethod
    def of(cls, seen: Observation) -> "LibraryRun":
        if seen.fault:
            return cls(failure=f"ends with {seen.fault.name}")
        if not seen.finished:
            return cls(failure=seen.how_it_ended)
        if len(seen.inferences) != len(INPUTS_AND_AGAIN):
            return cls(failure="prints so much that its hashes are cut")
        return cls(tuple(inference.output for inference in seen.inferences))


LibraryRuns = Mapping[LibraryKind, LibraryRun]


class LibraryProof(NamedTuple):
    """The check, which is None if no library ran, with sentences on what it proves and on what it does not."""

    check: ShrinkCheck | None = None
    proved: str = ""
    not_proved: str = ""


def check_libraries(
    copy: LibraryRuns, expected: Sequence[str], run_originals: Callable[[Sequence[LibraryKind]], LibraryRuns]
) -> LibraryProof:
    """Holds each library of the copy against the outputs of the original's program. Raises CheckFailed.

    A library may have other flags than the program, or be broken already. So before a difference counts, the
    original's own library is built and run.
    """
    if not copy:
        return LibraryProof(not_proved="The Makefile makes no library for this target, so none was run.")
    in_doubt = [kind for kind, run in copy.items() if run.failure or run.outputs != tuple(expected)]
    originals = run_originals(in_doubt) if in_doubt else {}
    broken = {kind: run.failure for kind, run in originals.items() if run.failure}
    differing = [kind for kind, run in originals.items() if kind not in broken and copy[kind] != run]
    for kind in differing:
        wrong = copy[kind].failure or "gives another output than the original's"
        raise CheckFailed("libraries", f"the copy's {kind} library {wrong}")
    not_proved = " ".join(
        f"The {kind} library is not proved, since the original's own {failure}." for kind, failure in broken.items()
    )
    same = [kind for kind in copy if kind not in broken]
    if not same:
        return LibraryProof(not_proved=not_proved)
    subject = f"{same[0]} library gives" if len(same) == 1 else f"{' and '.join(same)} libraries give"
    detail = f"in an application, the {subject} the original's output bit for bit, on {len(INPUTS)} inputs"
    proved = f"Its {subject} the same output too, with the target's thread count."
    return LibraryProof(shrink_check("libraries", none_of(differing), detail), proved, not_proved)
