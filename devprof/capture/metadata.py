"""The metadata of a job: what the host knows of it before its program runs."""

from msgspec import field
from msgspec.structs import replace

from devprof.engines.ledger_spec import EngineLedgerSpec
from devprof.engines.output_patterns import OutputPatterns
from devprof.engines.prediction import Prediction
from devprof.model import Board, BudgetOn, Build, EngineUse, Finding, Result, Transfer, Value
from devprof.target.arch import ArchName


class JobMetadata(Value, frozen=True, kw_only=True):
    """Everything that is known of a job before its program runs.

    Each step of a job gives a copy with more filled in, so a job that fails can report all that it had learnt.
    """

    target: str | None = None
    program: str | None = None
    threads: int | None = None
    # False for a program on which `threads` has no effect.
    heeds_threads: bool = True
    budget: int | None = None
    budget_on: BudgetOn = "rss"
    deep: bool = False
    # Whether a failure is followed by a second run, without the hooks.
    rerun: bool = True
    # After so many seconds the program is stopped, or the watch of one that was only `attached` to ends.
    duration: float | None = None
    attached: bool = False
    # What the target's file says that the board has. It is the limit under qemu-user, where there is no board to ask.
    profile_bytes: int | None = None
    # The CMA that the target's file gives. It is the limit on a kernel that does not state its own.
    profile_cma_bytes: int = 0
    patterns: OutputPatterns = field(default=OutputPatterns(), name="dialect")
    prediction: Prediction | None = field(default=None, name="forecast")
    # Only the job of a model file has one.
    ledger_spec: EngineLedgerSpec | None = field(default=None, name="terms")
    board: Board | None = None
    build: Build | None = None
    # The architecture that devprof compiled the program for, if it did.
    compiled_for: ArchName | None = None
    # The name of the program's file on the board.
    file_name: str = ""
    # Why the program has no hooks.
    unhooked: str | None = None
    findings: tuple[Finding, ...] = ()
    transfer: Transfer | None = None
    # The files that were sent, by path in the work folder.
    uploads: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    # False if the expected output is a stand-in, so that the program's verdict on its output means nothing.
    checked: bool = True
    # Whether an expected output was given, and whether the run fails if the program prints no verdict on it.
    has_expected: bool = False
    needs_verdict: bool = False

    @property
    def under_qemu_user(self) -> bool:
        return self.board is not None and self.board.emulation == "user"

    @property
    def lists_every_buffer(self) -> bool:
        return self.prediction is not None and self.prediction.exhaustive

    @property
    def links_a_network(self) -> bool:
        return self.prediction is not None and bool(self.prediction.set_up_functions)

    def as_result(self) -> Result:
        """Returns the result of a job whose program has not run."""
        prediction = self.prediction
        result = Result(
            target=self.target,
            program=self.program,
            threads=self.threads if self.heeds_threads else None,
            board=self.board,
            build=self.build,
            transfer=self.transfer,
            budget_on=None if self.budget is None else self.budget_on,
        )
        if ledger_spec := self.ledger_spec:
            engine = EngineUse(name=ledger_spec.name, version=ledger_spec.version, settings=ledger_spec.settings)
            result = replace(result, engine=engine)
        if prediction:
            result = replace(result, estimate=prediction.estimate, buffers=prediction.buffers, layers=prediction.layers)
            result = replace(result, savings=prediction.savings).adding(*prediction.findings)
        return result.adding(*self.findings)
