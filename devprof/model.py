"""What devprof reports. These classes are `result.json`, key for key; sizes are bytes, and None is unknown."""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec.structs import replace

from devprof.base import ranges
from devprof.base.documents import StoredFile
from devprof.errors import DevprofError, Status

SCHEMA = 1

BudgetOn = Literal["rss", "anonymous", "heap"]
SavingKind = Literal["never-touched", "reuse", "per-thread", "in-place", "bands", "staging"]

# The name of the ledger's row for devprof's own memory. Stored results have it, so it cannot change.
HOOKS_ROW = "devprof hooks"


class Value(msgspec.Struct, frozen=True, kw_only=True):
    def __bool__(self) -> Literal[True]:
        """Tells the type checker that `part and part.field` is a field or None."""
        return True


class Finding(Value, frozen=True, kw_only=True):
    """Something worth knowing. One of severity `error` fails the run."""

    code: str
    message: str
    severity: Literal["info", "warning", "error"] = "info"
    bytes: int | None = None
    buffers: tuple[str, ...] = ()


class Failure(Value, frozen=True, kw_only=True):
    """Why devprof could not finish."""

    stage: str
    message: str
    hint: str
    exit_code: int

    @classmethod
    def of(cls, error: DevprofError, stage: str) -> "Failure":
        return cls(stage=stage, message=error.message, hint=error.hint, exit_code=error.exit_code)


class Announced(Value, frozen=True, kw_only=True):
    """What the binary said that it would allocate. Its line is rounded to `tolerance_bytes` either way."""

    bytes: int
    origin: Literal["program", "hooks"]
    tolerance_bytes: int = 0
    line: str | None = None


class Unresolved(Value, frozen=True, kw_only=True):
    """An allocation whose size the source alone does not give."""

    name: str
    site: str
    source: str
    reason: str
    persistent: bool = True


class Activations(Value, frozen=True, kw_only=True):
    """The layers' outputs: as float32 with no reuse, quantized, as allocated, and the most alive at once."""

    float32_bytes: int
    quantized_bytes: int
    reused_bytes: int
    live_peak_bytes: int


class Share(Value, frozen=True, kw_only=True):
    name: str
    bytes: int


class Estimate(Value, frozen=True, kw_only=True):
    """The host's figures. `persistent_bytes` is None if a buffer is unresolved; `resolved_bytes` sums the rest.

    `rss_bytes` is the sum of `rss_parts`, and may be off by `tolerance_bytes` either way.
    """

    persistent_bytes: int | None
    resolved_bytes: int = 0
    rss_bytes: int | None = None
    anonymous_bytes: int | None = None
    temporary_bytes: int | None = None
    weights_bytes: int | None = None
    activations: Activations | None = None
    unresolved: tuple[Unresolved, ...] = ()
    rss_parts: tuple[Share, ...] = ()
    baseline: Literal["measured", "default"] | None = None
    tolerance_bytes: int | None = None


class Fit(Value, frozen=True, kw_only=True):
    """Whether the whole job fits in the memory that the kernel will give it, and in the budget.

    `needed_bytes` is the figure that was held against `limit`. `needs` are the parts of what the kernel must find,
    and `gives` the signed parts of what it has. Of the job's memory, it can drop `droppable_bytes` and read them
    again. A `tight` fit is so near the edge that another run may fail.
    """

    verdict: Literal["fits", "does-not-fit", "unknown"]
    needed_bytes: int | None
    available_bytes: int | None
    margin_bytes: int | None
    basis: Literal["measured", "predicted"]
    limit: str
    needs: tuple[Share, ...] = ()
    gives: tuple[Share, ...] = ()
    firm_bytes: int | None = None
    droppable_bytes: int | None = None
    tight: bool = False


class Buffer(Value, frozen=True, kw_only=True):
    """One of the network's buffers, as each witness saw it.

    Those that a program names may overlap, as `address` shows. `idle_ranges` are the first 1,000 stretches that
    inference never touched, each as its start and end offset. With `end_written`, it changed the bytes that come
    after the buffer's last whole page.
    """

    name: str
    kind: str = "scratch"
    phase: str = "init"
    site: str | None = None
    type: str | None = None
    persistent: bool = True
    estimated_bytes: int | None = None
    announced_bytes: int | None = None
    measured_bytes: int | None = None
    resident_bytes: int | None = None
    touched_bytes: int | None = None
    per_thread_bytes: int = 0
    layers: tuple[str, ...] = ()
    address: int | None = None
    idle_ranges: tuple[tuple[int, int], ...] = ()
    end_written: bool = False


def overlap_bytes(buffers: Iterable[Buffer]) -> int:
    """What a sum of the persistent buffers' sizes counts more than once."""
    return ranges.overlap(
        (buffer.address, buffer.address + (buffer.measured_bytes or 0))
        for buffer in buffers
        if buffer.persistent and buffer.address is not None
    )


class Layer(Value, frozen=True, kw_only=True):
    """One output of a layer. It is written at step `first_step` and last read at `last_step`.

    It starts `offset` bytes into its `buffer`.
    """

    name: str
    output_bytes: int | None = None
    buffer: str | None = None
    type: str | None = None
    shape: tuple[int, ...] | None = None
    reuses: bool = False
    first_step: int | None = None
    last_step: int | None = None
    live_bytes: int | None = None
    estimated_temporary_bytes: int | None = None
    temporary_bytes: int | None = None
    allocations: int | None = None
    seconds: float | None = None
    offset: int | None = None


class Site(Value, frozen=True, kw_only=True):
    """The live heap blocks, or the direct mappings, of one place in the code.

    It is named by the first frame of their stacks that is past containers and thin wrappers. One without a
    `function` ends a list that was cut, and stands for all the rest. `resident_bytes` is given if the site held as
    much when RSS peaked.
    """

    function: str | None
    source: str | None
    module: str | None
    bytes: int
    blocks: int
    resident_bytes: int | None = None


class Frame(Value, frozen=True, kw_only=True):
    """A function in a stack, with the line from which it called the next. One that has no name is `module+0x1234`."""

    function: str
    source: str | None = None
    module: str | None = None


class Stack(Value, frozen=True, kw_only=True):
    """What one call stack held, as `stacks.json` has it. `frames` begin with the outermost; the rest have none.

    `bytes` and `blocks` are from the peak of the process's heap, and so 0 for a mapping. `requested_bytes` and
    `resident_bytes` are from the peak of its RSS, and None where there is no snapshot of that. `site` is the index of
    the frame that names it. `process` is set in a job that has several.
    """

    frames: tuple[Frame, ...]
    kind: Literal["heap", "mapping"] = "heap"
    bytes: int = 0
    blocks: int = 0
    requested_bytes: int | None = None
    resident_bytes: int | None = None
    site: int | None = None
    process: str | None = None


class Stacks(Value, frozen=True, kw_only=True):
    """`stacks.json`, which `Result.stacks_file` names."""

    stacks: tuple[Stack, ...] = ()


STACKS = StoredFile("file of stacks", Stacks)


class Holder(Value, frozen=True, kw_only=True):
    """One of the largest owners of a job's memory. `bytes` is resident, and None if only `requested_bytes` is known.

    A `row` is a row of the ledger, or what is left of one. The `rest` ends the list, and stands for all others.
    """

    name: str
    kind: Literal["site", "mapping", "buffer", "row", "process", "rest"]
    bytes: int | None
    requested_bytes: int | None = None
    source: str | None = None


class Phase(Value, frozen=True, kw_only=True):
    """The heap during a phase, and RSS at its end."""

    name: str
    heap_bytes: int
    peak_heap_bytes: int
    allocations: int
    requested_bytes: int
    rss_bytes: int | None = None


class Heap(Value, frozen=True, kw_only=True):
    """Bytes requested from the malloc family and new. If not `complete`, the peak is that seen before a crash.

    `sites` are from the heap's own peak, and `mappings` from that of RSS. `at_exit` is what the program held when
    it ended, or was killed.
    """

    peak_bytes: int
    complete: bool = True
    allocations: int | None = None
    mapped_peak_bytes: int | None = None
    phases: tuple[Phase, ...] = ()
    sites: tuple[Site, ...] = ()
    at_exit: tuple[Site, ...] = ()
    mappings: tuple[Site, ...] = ()


class LedgerRow(Value, frozen=True, kw_only=True):
    """`anonymous_bytes` and `file_bytes` add up to `bytes`, as do `private_bytes` and `shared_bytes`."""

    name: str
    bytes: int
    group: str = "other"
    anonymous_bytes: int = 0
    file_bytes: int = 0
    private_bytes: int = 0
    shared_bytes: int = 0


class Rss(Value, frozen=True, kw_only=True):
    """Resident memory at its peak. The ledger adds up to `peak_bytes`; device memory lies outside it."""

    peak_bytes: int
    source: str
    ledger: tuple[LedgerRow, ...] = ()
    phase: str | None = None
    anonymous_bytes: int | None = None
    huge_page_bytes: int | None = None
    kernel_peak_bytes: int | None = None
    control_peak_bytes: int | None = None
    device_mappings: tuple[Share, ...] = ()


class JobMemory(Value, frozen=True, kw_only=True):
    """The whole job at its peak: every process, a shared page once, and none of devprof's own memory.

    `rss_bytes` and `swap_bytes` are from the moment at which their sum was highest. The others are each at their
    own peak, and `anonymous_bytes` includes what was in swap. `shared_bytes` is shared memory and mapped files that
    lie in RAM. `ram_file_bytes` is by how much such memory rose on the whole board, mapped or not. Unless `complete`,
    the job was not watched to its end, and took at least this much.
    """

    rss_bytes: int | None = None
    anonymous_bytes: int | None = None
    swap_bytes: int | None = None
    heap_bytes: int | None = None
    shared_bytes: int | None = None
    page_table_bytes: int | None = None
    ram_file_bytes: int | None = None
    complete: bool = True


class Process(Value, frozen=True, kw_only=True):
    """One process of a job, at its own peak. A forked one's heap is what it allocated itself."""

    pid: int
    command: str
    peak_rss_bytes: int | None = None
    peak_heap_bytes: int | None = None
    sites: tuple[Site, ...] = ()


class TimelinePoint(Value, frozen=True, kw_only=True):
    """The whole job at its highest since the point before, counted as in `JobMemory`. `seconds` are from its start."""

    seconds: float
    rss_bytes: int | None
    anonymous_bytes: int | None
    heap_bytes: int | None


class Mark(Value, frozen=True, kw_only=True):
    """An event on the timeline: a phase begins, a process starts or ends, or devprof tells the program to stop."""

    seconds: float
    kind: Literal["phase", "start", "end", "stop"]
    name: str


class GrowingSite(Value, frozen=True, kw_only=True):
    """A site that gains memory while the program runs. `stack` leads to it, by its fastest way, from `main` on.

    `bytes_each` is the gain for each block that this stack adds; None if it grows by enlarging its blocks.
    """

    site: Site
    bytes_per_second: float
    bytes_each: int | None = None
    stack: tuple[str, ...] = ()


class SteadyGrowth(Value, frozen=True, kw_only=True):
    """Whether memory kept rising between `from_seconds` and `to_seconds`.

    `bytes_per_second` is the slope of the `measure`, and `resident_bytes_per_second` that of anonymous memory, if it
    rises steadily. At that rate, or else at the first, `limit` is reached in `seconds_until_full`, counted from the
    end. With `no-growth`, a rate of `detectable_bytes_per_second` would have shown.
    """

    verdict: Literal["grows", "no-growth", "inconclusive"]
    from_seconds: float
    to_seconds: float
    measure: Literal["heap", "anonymous"] | None = None
    bytes_per_second: float | None = None
    resident_bytes_per_second: float | None = None
    detectable_bytes_per_second: float | None = None
    seconds_until_full: float | None = None
    limit: str | None = None
    sites: tuple[GrowingSite, ...] = ()


class Trial(Value, frozen=True, kw_only=True):
    """One run under a limit on its memory."""

    limit_bytes: int
    outcome: Literal["ok", "killed", "failed", "thrashed"]
    seconds: float | None = None


class Minimum(Value, frozen=True, kw_only=True):
    """The smallest limit under which the job ended rightly, and the largest below it under which it did not."""

    bytes: int
    fails_at_bytes: int | None
    trials: tuple[Trial, ...] = ()


class Saving(Value, frozen=True, kw_only=True):
    """Memory that could be given back. Those with a `step` are what `shrink` would do, and add up to its result."""

    kind: SavingKind
    name: str
    bytes: int
    site: str | None
    advice: str
    step: str | None = None


class ShrinkStep(Value, frozen=True, kw_only=True):
    """One kind of change, and the heap that it saves after those before it; or why it was `not_taken`."""

    name: str
    bytes: int
    description: str = ""
    not_taken: str | None = None


class ShrinkCheck(Value, frozen=True, kw_only=True):
    """One part of the proof. `detail` says what was tried, or what went wrong."""

    name: str
    passed: bool
    detail: str = ""


class ShrinkFigures(Value, frozen=True, kw_only=True):
    """The peaks of a run as measured, and the time of one inference."""

    heap_bytes: int | None = None
    rss_bytes: int | None = None
    seconds: float | None = None


class ArenaSlot(Value, frozen=True, kw_only=True):
    """A place in the arena, in use from `first_step` to `last_step`. It may be the same memory as one it `shares`."""

    name: str
    kind: Literal["activation", "scratch"]
    offset: int
    bytes: int
    first_step: int
    last_step: int
    shares: str | None = None


class TriedSettings(Value, frozen=True, kw_only=True):
    """One run of a model under `shrink`, without the hooks. `changes` name its steps; the first run has none.

    `seconds_before` is the time of the settings as they were given, from the runs nearest to this one.
    """

    changes: tuple[str, ...]
    settings: dict[str, str]
    outcome: Literal["start", "taken", "no-gain", "too-slow", "differs", "failed"]
    rss_bytes: int | None = None
    seconds: float | None = None
    seconds_before: float | None = None
    detail: str = ""


class Shrink(Value, frozen=True, kw_only=True):
    """What `shrink` did for one target. `project` and `patch` are None unless the copy passed on every target.

    `left` says what stays as it was, and why. `proved` and `not_proved` say how far the checks go. `layers` name the
    steps of `arena`. For a model, `project` is the file to load, `settings` are as --set takes them, and `snippets`
    set them in each language. Those and any converted files lie in `folder`.
    """

    project: str | None = None
    patch: str | None = None
    settings: dict[str, str] = {}
    before: ShrinkFigures = ShrinkFigures()
    after: ShrinkFigures = ShrinkFigures()
    steps: tuple[ShrinkStep, ...] = ()
    checks: tuple[ShrinkCheck, ...] = ()
    left: tuple[str, ...] = ()
    proved: str = ""
    not_proved: str = ""
    arena: tuple[ArenaSlot, ...] = ()
    layers: tuple[str, ...] = ()
    tried: tuple[TriedSettings, ...] = ()
    snippets: dict[str, str] = {}
    folder: str | None = None


class EngineUse(Value, frozen=True, kw_only=True):
    """The engine that runs a model, with the settings that the user gave it.

    `seconds` is the quickest steady inference. `statistics` are the runner's and the engine's own figures.
    """

    name: str
    version: str
    settings: dict[str, str] = {}
    seconds: float | None = None
    statistics: dict[str, int] = {}


class Transfer(Value, frozen=True, kw_only=True):
    """File data sent to the board, as it went over the line."""

    bytes_sent: int = 0
    seconds: float = 0.0
    files_sent: int = 0
    helper_bytes: int = 0


class Execution(Value, frozen=True, kw_only=True):
    """How the program ended. It was `stopped` at the end of --duration, or only `attached` to, and left running."""

    exit_status: int | None = None
    signal: int | None = None
    seconds: float | None = None
    output: str = ""
    output_check: Literal["passed", "failed", "not-checked"] = "not-checked"
    arguments: tuple[str, ...] = ()
    stopped: bool = False
    attached: bool = False


class Build(Value, frozen=True, kw_only=True):
    """The program that ran. `runtime` says whose C and C++ libraries it used, which changes RSS."""

    sha256: str
    elf: str | None = None
    stripped_elf: str | None = None
    compiler: str | None = None
    flags: tuple[str, ...] = ()
    runtime: Literal["board", "carried", "static"] = "board"
    compiled_files: int | None = None
    log: str | None = None


class Board(Value, frozen=True, kw_only=True):
    """What the board said of itself. `emulation` is `system` for a virtual board and `user` for qemu-user.

    `image` says what a virtual board was made of.
    """

    abi: str
    kernel: str
    cores: int
    page_bytes: int
    transport: str = ""
    emulation: Literal["system", "user"] | None = None
    cpu: str | None = None
    cpu_features: tuple[str, ...] = ()
    huge_pages: str | None = None
    memory_bytes: int | None = None
    available_bytes: int | None = None
    cma_bytes: int | None = None
    cma_free_bytes: int | None = None
    loader: str | None = None
    libc: str | None = None  # "musl", or such as "glibc 2.31"
    libraries: dict[str, str | None] = {}
    work_folder: str = ""
    work_free_bytes: int | None = None
    work_in_ram: bool = False
    boot_id: str | None = None
    image: str | None = None


class Growth(Value, frozen=True, kw_only=True):
    """Heap that one site gains with each inference, or with each construct-init-destroy cycle."""

    work: str
    bytes_each: float
    site: Site


class Leak(Value, frozen=True, kw_only=True):
    """`series` is memory in use after each run, and `segments` the indexes at which a new session starts."""

    verdict: Literal["leak", "no-leak", "inconclusive"]
    bytes_per_run: int
    runs: int
    interval_bytes: tuple[int, int] | None = None
    detectable_bytes: int | None = None
    two_point_bytes_per_run: int | None = None
    idle_bytes_per_run: int | None = None
    measure: str = ""
    where: tuple[Share, ...] = ()
    in_process: tuple[Growth, ...] = ()
    series: tuple[int, ...] = ()
    segments: tuple[int, ...] = ()


class InputResult(Value, frozen=True, kw_only=True):
    name: str
    status: Status
    output_check: str
    heap_peak_bytes: int | None = None
    rss_peak_bytes: int | None = None
    job_peak_bytes: int | None = None


class Difference(Value, frozen=True, kw_only=True):
    """One layer of a comparison."""

    name: str
    verdict: Literal["same", "differs", "nan", "missing", "shape-mismatch"]
    detail: str = ""
    max_error: float | None = None
    index: tuple[int, ...] | None = None


class Comparison(Value, frozen=True, kw_only=True):
    verdict: Literal["same", "differs", "replayed", "continued", "skipped"]
    first_difference: str | None = None
    offset: int | None = None
    order: str = ""
    layers: tuple[Difference, ...] = ()


class Change(Value, frozen=True, kw_only=True):
    """One figure in two runs. `grew` means beyond both the allowance and the noise."""

    scope: Literal["total", "buffer", "ledger", "site"]
    name: str
    old_bytes: int
    new_bytes: int
    grew: bool
    source: str | None = None

    @property
    def gain(self) -> int:
        return self.new_bytes - self.old_bytes


class HistoryPoint(Value, frozen=True, kw_only=True):
    """One job in one `run`, which is a path. It has no figures unless it was watched to its end.

    `heap_bytes`, `rss_bytes`, `anonymous_bytes` and `buffer_bytes` are the totals that `diff` compares.
    """

    run: str
    started: str | None = None
    label: str | None = None
    commit: str | None = None
    uncommitted: bool = False
    status: Status = "ok"
    accepted: bool = False
    announced_bytes: int | None = None
    estimated_bytes: int | None = None
    heap_bytes: int | None = None
    rss_bytes: int | None = None
    anonymous_bytes: int | None = None
    buffer_bytes: int | None = None
    predicted_rss_bytes: int | None = None


class HistoryStep(Value, frozen=True, kw_only=True):
    """A rise or fall that stands out, from the point `before` to the one `at`.

    `changes` are the totals that moved, and then the places in which they did. `conditions` changed with it.
    """

    at: HistoryPoint
    before: HistoryPoint
    changes: tuple[Change, ...]
    conditions: tuple[str, ...] = ()


class JobHistory(Value, frozen=True, kw_only=True):
    """One job over many runs, the oldest first.

    The result's own `changes` are from the point `since` to the last one with figures, and were held to `max_growth`.
    """

    points: tuple[HistoryPoint, ...]
    steps: tuple[HistoryStep, ...] = ()
    since: HistoryPoint | None = None
    max_growth: str | None = None


class Result(Value, frozen=True, kw_only=True):
    """All that is known of one program on one target. A command fills the keys that apply to it."""

    target: str | None = None
    program: str | None = None
    threads: int | None = None
    status: Status = "ok"
    error: Failure | None = None
    fit: Fit | None = None
    announced: Announced | None = None
    estimate: Estimate | None = None
    buffers: tuple[Buffer, ...] = ()
    debug_info: str | None = None
    layers: tuple[Layer, ...] = ()
    heap: Heap | None = None
    rss: Rss | None = None
    savings: tuple[Saving, ...] = ()
    transfer: Transfer | None = None
    run: Execution | None = None
    build: Build | None = None
    board: Board | None = None
    inputs: tuple[InputResult, ...] = ()
    leak: Leak | None = None
    comparison: Comparison | None = None
    changes: tuple[Change, ...] = ()
    findings: tuple[Finding, ...] = ()
    folder: str | None = None
    job: JobMemory | None = None
    processes: tuple[Process, ...] = ()
    minimum: Minimum | None = None
    budget_on: BudgetOn | None = None  # None if there was no budget
    owners: tuple[Holder, ...] = ()  # the largest first
    timeline: tuple[TimelinePoint, ...] = ()
    marks: tuple[Mark, ...] = ()
    growth: SteadyGrowth | None = None
    stacks_file: str | None = None  # relative to `folder`
    shrink: Shrink | None = None
    engine: EngineUse | None = None
    label: str | None = None
    commit: str | None = None  # of the git repository in which the project, model or program lay
    uncommitted: bool = False  # whether its tracked files differed from that commit
    history: JobHistory | None = None

    @property
    def exit_code(self) -> int:
        if self.error:
            return self.error.exit_code
        return {"ok": 0, "failed": 1, "build-failed": 3, "unreachable": 4}.get(self.status, 5)

    def adding(self, *findings: Finding) -> "Result":
        """With more findings, the worst first. An error among them fails a result that was ok."""
        merged = sorted((*self.findings, *findings), key=lambda f: ("error", "warning", "info").index(f.severity))
        failed = self.status == "ok" and any(finding.severity == "error" for finding in merged)
        return replace(self, findings=tuple(merged), status="failed" if failed else self.status)

    def failing(self, error: DevprofError, stage: str) -> "Result":
        """With all that it has so far, and the reason that there is no more."""
        failed = replace(self, status=error.status, error=Failure.of(error, stage))
        return failed.adding(Finding(code=error.code, severity="error", message=str(error)))


class Run(Value, frozen=True, kw_only=True):
    """The outcome of one command: one result for each target. If not `complete`, it can be resumed."""

    schema: int = SCHEMA
    command: str = ""
    devprof: str = ""
    started: str | None = None
    run_dir: str | None = None
    complete: bool = True
    error: Failure | None = None
    results: tuple[Result, ...] = ()
    label: str | None = None  # if all its jobs have the same

    @property
    def exit_code(self) -> int:
        return max([self.error.exit_code if self.error else 0, *(result.exit_code for result in self.results)])
