"""How far the estimate of a model may be off, beside what its simulation shows."""

from collections.abc import Mapping
from typing import NamedTuple

from devprof.model import Code, Finding, RowId
from devprof.target.arch import ARM, Isa

_OWN_BUILD_SHARE = 0.10


class ToleranceRules(NamedTuple):
    """One engine's allowances for error.

    `code_bytes` is for the libraries, whose resident pages vary with the kernels that run and with how the files are
    cached. `shares` say by what part of itself each row may be off. `own_build_bytes` is for a target that has no
    official library, so that the user builds one.
    """

    title: str
    code_bytes: int
    shares: Mapping[RowId, float]
    own_build_bytes: int

    def of_rows(self, rows: Mapping[RowId, int]) -> int:
        """Returns the bytes by which the sum of these resident rows may be off."""
        return self.code_bytes + sum(round(rows.get(row, 0) * share) for row, share in self.shares.items())

    def of_own_build(self, isa: Isa, simulated_bytes: int) -> int:
        """Returns the bytes that widen the tolerance on ARMv7, and 0 elsewhere."""
        return self.own_build_bytes + round(simulated_bytes * _OWN_BUILD_SHARE) if isa is ARM else 0

    def caveats(self, isa: Isa) -> list[Finding]:
        """Returns the finding that explains the wider tolerance on ARMv7, and none elsewhere."""
        message = (
            f"{self.title} has no official library for ARMv7, and devprof's figures were not measured on one. "
            "The size of the engine's code is scaled from AArch64, and the tolerance is wider."
        )
        return [Finding.of(Code.ESTIMATE_UNMEASURED_ENGINE, message)] if isa is ARM else []
