"""The catalogue of findings. `scripts/write-docs` makes docs/findings.md from it."""

import enum
from typing import Literal

from devprof.model.value import Value

# The worst comes first.
Severity = Literal["error", "warning", "info"]


class Code(enum.StrEnum):
    """A kind of finding: its code, its severity and its meaning.

    A few kinds have further severities, for the cases that their meaning names.
    """

    severities: tuple[Severity, ...]
    meaning: str

    def __new__(cls, code: str, severity: Severity, meaning: str, *other_severities: Severity) -> "Code":
        member = str.__new__(cls, code)
        member._value_, member.severities, member.meaning = code, (severity, *other_severities), meaning
        return member

    # What stopped devprof. These are the codes of the classes in devprof.errors.
    BAD_INPUT = "bad-input", "error", "An option or a file is wrong."
    RESUME_REFUSED = "resume-refused", "error", "The program or its inputs have changed since the run began."
    BUILD_FAILED = "build-failed", "error", "The build failed, or a tool is missing."
    BOARD_UNUSABLE = "board-unusable", "error", "The board could not be reached or used."
    ACCESS_REFUSED = "access-refused", "error", "The login was refused, or the host key is unknown or has changed."
    DISK_FULL = "disk-full", "error", "The board has no room for the job's files."
    LINK_LOST = "link-lost", "error", "The board stopped answering."
    KERNEL_PANIC = "kernel-panic", "error", "The board's kernel has stopped."
    BOARD_REBOOTED = (
        "board-rebooted",
        "error",
        "The board restarted. Between the runs of a leak test, it is only info.",
        "info",
    )
    INTERRUPTED = "interrupted", "error", "Ctrl-C ended the run. The figures are those up to then."

    # How the program ended
    OUT_OF_MEMORY = "out-of-memory", "error", "The kernel killed a process of the job, or refused it memory."
    SIGNAL = "signal", "error", "A signal ended the program."
    EXIT_STATUS = "exit-status", "error", "The program exited with a status that means failure."
    PROCESS_CRASHED = "process-crashed", "error", "A process of the job other than the first died of a fault."
    BACKGROUND_FAILED = (
        "background-failed",
        "error",
        "A daemon of the job exited with a status that means failure, or was killed from outside. It is only a "
        "warning if the process had lost its parent, and may have been a mere helper.",
        "warning",
    )
    ALLOCATION_REFUSED = "allocation-refused", "warning", "An allocation failed, so the job took less than it wanted."
    ALLOCATION_PROBE = (
        "allocation-probe",
        "info",
        "A request failed that was too large for any board. The figures are still valid.",
    )
    OUT_OF_CMA = "out-of-cma", "warning", "The memory that the job ran out of is CMA."
    DRIVER_REFUSED = "driver-refused", "info", "The job failed because a driver refused it memory other than CMA."
    CMA_EXHAUSTED = (
        "cma-exhausted",
        "warning",
        "CMA could not serve a request, but nothing shows that the job went without memory.",
    )
    TIMEOUT = "timeout", "error", "The program was still running when its time was up."
    MEASURED_ALONE = (
        "measured-alone",
        "warning",
        "The program failed with the hooks, but not in a second run without them. The job still fails.",
    )
    FAILS_ALONE = "fails-alone", "info", "The program also failed in a second run, without the hooks."
    FAILED_EARLIER = (
        "failed-earlier",
        "info",
        "The job had failed before a retry or `--resume` ran it again. It still counts as failed.",
    )
    NOT_RUN_ALONE = (
        "not-run-alone",
        "warning",
        "The hooks may have caused the failure, and no second run was made. `--rerun` asks for one.",
    )

    # The program's output
    OUTPUT_MISMATCH = "output-mismatch", "error", "The program's own comparison failed, whatever its exit status."
    OUTPUT_NOT_CHECKED = (
        "output-not-checked",
        "info",
        "No expected output was given. It is an error if one was given and the program printed no verdict, or if a "
        "failed comparison may be in the part of the output that was cut. With `--inputs`, a program of your own "
        "gets a warning instead of the error.",
        "warning",
        "error",
    )
    OUTPUT_CUT = (
        "output-cut",
        "info",
        "The program printed over 2 MiB. The start and the end are kept, and all lines that devprof reads.",
    )

    # The budget and the board's memory
    OVER_BUDGET = (
        "over-budget",
        "error",
        "The figure of `--budget-on` is over `--budget`. Under qemu-user and in `estimate`, its prediction is.",
    )
    BUDGET_UNCHECKED = (
        "budget-unchecked",
        "error",
        "The budget could not be checked: the figure is unknown, the budget lies within the figure's range, or the "
        "job was not watched to its end. Under qemu-user it is a warning, and the prediction is checked instead.",
        "warning",
    )
    DOES_NOT_FIT = (
        "does-not-fit",
        "warning",
        "The prediction is clearly over what the kernel will give. If the verdict is unknown, the message says what it "
        "depends on.",
    )
    TIGHT = (
        "tight",
        "warning",
        "There is little room. Another run may be killed, be refused memory or go over the budget. It is also given "
        "if the job finished only with swap, or if an estimate is too close to the board's limit to call.",
    )
    FILES_FILL_MEMORY = (
        "files-fill-memory",
        "warning",
        "The job finished because the kernel dropped its file pages and read them again.",
    )
    WORST_CASE = (
        "worst-case",
        "info",
        "Names the input of a sweep that the verdict is from, and the one that each peak is from.",
    )
    MINIMUM = "minimum", "info", "Gives the smallest memory limit under which the job succeeded."
    MINIMUM_NOT_FOUND = (
        "minimum-not-found",
        "warning",
        "The search for the minimum could not be made, or gave no answer.",
    )
    MINIMUM_ROUGH = "minimum-rough", "warning", "The search for the minimum ran out of runs, so less may do."
    MINIMUM_WITHOUT_FILES = (
        "minimum-without-files",
        "warning",
        "The job's files lie in RAM, and take memory on top of the minimum.",
    )
    MINIMUM_WITH_WARM_CACHE = (
        "minimum-with-warm-cache",
        "warning",
        "The board's cache could not be emptied, so files that were in it are not in the minimum.",
    )

    # Announced, estimated and measured buffers
    ESTIMATE_MISMATCH = (
        "estimate-mismatch",
        "error",
        "A persistent buffer's estimated and measured sizes differ, or one of the two lacks it.",
    )
    ANNOUNCEMENT_INCOMPLETE = (
        "announcement-incomplete",
        "warning",
        "The program announced less than its buffers take. If no buffers are known, it is only info, and says that "
        "the heap was larger than announced.",
        "info",
    )
    ANNOUNCEMENT_EXCESS = "announcement-excess", "info", "The program announced more than its buffers take."
    NO_ANNOUNCEMENT = (
        "no-announcement",
        "warning",
        "No line matches the announcement's pattern. In a saved log, it is only info.",
        "info",
    )
    SEVERAL_ANNOUNCEMENTS = (
        "several-announcements",
        "warning",
        "Several lines match the announcement's pattern, and the last is taken. With `--announce-sum` they are "
        "added up, and it is only info.",
        "info",
    )
    PREDICTION_OFF = (
        "prediction-off",
        "warning",
        "The job's peak misses the predicted range by more than 10% of the prediction. A run that did not finish "
        "gets this only if it took more.",
    )
    NETWORK_NOT_FOUND = "network-not-found", "error", "The buffers of `--project` were not found in the application."
    BUFFERS_BY_SIZE = (
        "buffers-by-size",
        "warning",
        "The application has no symbols, so its blocks were matched to the project's buffers by size alone.",
    )
    SEVERAL_NETWORKS = (
        "several-networks",
        "info",
        "The application had several networks at once. The buffers are those of the first.",
    )

    # Estimates
    ESTIMATE_UNRESOLVED = (
        "estimate-unresolved",
        "warning",
        "The estimator does not understand something that could take memory, so predicted RSS is `null`.",
    )
    NO_ESTIMATE = (
        "no-estimate",
        "warning",
        "The package that reads this kind of model is not installed, its format has no reader, or the engine will not "
        "run it. It is an error in `estimate`.",
        "error",
    )
    ESTIMATE_DEPENDS_ON_DATA = (
        "estimate-depends-on-data",
        "info",
        "A tensor's size depends on the data, and the estimate assumes the largest size.",
    )
    ESTIMATE_IGNORES_SETTING = (
        "estimate-ignores-setting",
        "warning",
        "The estimate takes no account of one of the engine's settings.",
    )
    ESTIMATE_UNMEASURED_ENGINE = (
        "estimate-unmeasured-engine",
        "info",
        "The estimator has not been checked against this build of the engine.",
    )
    CONTEXT_ASSUMED = (
        "context-assumed",
        "warning",
        "No context was set for a language model, so it gets the whole one that it was trained with.",
    )
    LONG_PROMPT = (
        "long-prompt",
        "info",
        "A prompt that fills a language model's context may take `bytes` more. A verdict allows for that.",
    )
    LOG_DIFFERS = (
        "log-differs",
        "warning",
        "llama.cpp logs another size for a buffer than was estimated, or the hooks saw no block of that size.",
    )
    PROMPT_NOT_RUN = (
        "prompt-not-run",
        "warning",
        "llama.cpp's log does not show that it ran the whole prompt, so its memory is only a lower bound.",
    )
    ESTIMATE_WEIGHT_CACHE = (
        "estimate-weight-cache",
        "info",
        "The estimate is for a run that finds the weight cache already written.",
    )
    VARIABLE_TENSORS = (
        "variable-tensors",
        "error",
        "The model keeps state in variable tensors, which LiteRT's C interface does not load.",
    )
    THREADS_ASSUMED = (
        "threads-assumed",
        "warning",
        "The target does not say how many cores it has, so the estimate is for one thread.",
    )
    THREADS_UNUSED = "threads-unused", "warning", "`--threads` cannot act on this program, so `threads` is `null`."

    # The job's processes
    CHILD_PROCESSES = (
        "child-processes",
        "info",
        "The verdict is on all processes together. It is a warning if the others could not be followed.",
        "warning",
    )
    EXEC = "exec", "info", "The program called exec. The ledger and the heap are those of the last program."
    STILL_RUNNING = (
        "still-running",
        "warning",
        "A process outlived the program and was not watched to its end, so the job may take more.",
    )
    PROCESS_SAMPLED = (
        "process-sampled",
        "warning",
        "A process ran without the hooks, so the job's heap is unknown. Its memory comes from samples and page faults.",
    )
    TOTAL_IN_DOUBT = "total-in-doubt", "info", "The total is known only within bounds. The message says why."
    PROCESS_MISSED = "process-missed", "warning", "A process or its peak was not seen, so the job may take more."

    # How far the figures go
    HEAP_NOT_TRACKED = "heap-not-tracked", "info", "Says why the heap was not measured."
    HOOKS_NOT_LOADED = "hooks-not-loaded", "warning", "A process's loader did not take the hooks. The message says why."
    RSS_NOT_MEASURED = "rss-not-measured", "info", "Says why RSS was not measured."
    NO_LEDGER = "no-ledger", "info", "No snapshot of the peak was taken, so RSS has no ledger."
    PEAK_MISSED = (
        "peak-missed",
        "warning",
        "The kernel saw a peak above the last snapshot. The difference is in `unexplained`.",
    )
    HUGE_PAGES = "huge-pages", "info", "Part of RSS is in huge pages, which other kernels or settings may not use."
    SWAPPED = "swapped", "warning", "Part of the program's memory was in swap, outside RSS."
    NOT_GIVEN_BACK = "not-given-back", "info", "Much freed memory is still resident. It names the cause and the cure."
    PYTHON_UNKNOWN = "python-unknown", "info", "The hooks do not know this Python, so its stacks are the interpreter's."
    STACKS_CUT = (
        "stacks-cut",
        "info",
        "There were so many stacks that later ones of small blocks keep only their innermost frames.",
    )
    SPLIT_DWARF_UNREAD = (
        "split-dwarf-unread",
        "warning",
        "Code that was built with `-gsplit-dwarf` has no lines: its `.dwo` files or `llvm-symbolizer` are missing.",
    )
    RECORDS_CUT = (
        "records-cut",
        "warning",
        "The hooks wrote over 16 MiB of records. Later buffers and marks are missing, and the peaks are whole.",
    )
    RECORDS_MALFORMED = (
        "records-malformed",
        "warning",
        "A record of the hooks lacks a key, and its figures are left out.",
    )
    HOOKS_OVERWRITTEN = (
        "hooks-overwritten",
        "warning",
        "The program wrote over the hooks' table, so it has an overrun, and the heap's figures may be off.",
    )
    HOOKS_LIMITED = (
        "hooks-limited",
        "warning",
        "The source did not compile with the hooks' calls for each buffer and layer.",
    )
    LINKED_STATICALLY = (
        "linked-statically",
        "info",
        "The board's libraries would not do, so the program was linked statically. That changes RSS.",
    )
    FILES_LEFT_OUT = (
        "files-left-out",
        "warning",
        "Files beside a Python script were not sent. The application may take less memory without them.",
    )
    PACKAGES_IN_RAM = (
        "packages-in-ram",
        "warning",
        "The requirements were sent to a work folder in RAM, so the job had less memory than an installed one has.",
    )
    RUNTIME_CARRIED = (
        "runtime-carried",
        "info",
        "The board's libraries would not do, so the toolchain's were sent along. That changes RSS.",
    )
    NOT_ANALYSED = (
        "not-analysed",
        "info",
        "`analyse` lacks evidence for this job or its failure, and gives its saved result.",
    )

    # The further runs of --deep
    DEEP_SUGGESTED = "deep-suggested", "info", "`--deep` would find the memory that inference never touches."
    NEVER_TOUCHED = "never-touched", "info", "Gives the memory that inference neither reads nor writes."
    TOUCH_NOT_MEASURED = (
        "touch-not-measured",
        "info",
        "Never-touched memory needs named buffers and a `run` phase. It is a warning if its run ended differently "
        "from the measured one.",
        "warning",
    )
    CONTROL_NOT_MEASURED = (
        "control-not-measured",
        "warning",
        "The run with the hooks disabled ended differently from the measured one, and is left out.",
    )
    LAYERS_NOT_MEASURED = (
        "layers-not-measured",
        "warning",
        "The run that times a model's layers ended differently from the measured one, and is left out.",
    )
    CONTROL_DIFFERS = "control-differs", "warning", "Peak RSS differs from that of a run with the hooks disabled."
    OVERRUN = "overrun", "error", "The program went outside a buffer, by at least `bytes`."
    NO_OVERRUN = "no-overrun", "info", "Guard pages around every buffer found no overrun."
    OVERRUNS_NOT_CHECKED = (
        "overruns-not-checked",
        "warning",
        "The runs with guard pages could not check everything. If guard pages cannot be used at all, it is only info.",
        "info",
    )

    # Services
    STEADY_GROWTH = (
        "steady-growth",
        "warning",
        "Memory, the heap or the address space kept rising while the program was watched.",
    )
    GROWTH_INCONCLUSIVE = "growth-inconclusive", "warning", "The watch did not show whether memory keeps rising."
    STOPPED = (
        "stopped",
        "info",
        "The program was stopped at the end of `--duration`. It is a warning if it did not end cleanly.",
        "warning",
    )
    ENDED_EARLY = "ended-early", "warning", "The program ended before `--duration` was over."
    ATTACHED = "attached", "info", "The process was only watched from outside, so its heap is unknown."
    EARLIER_PEAK = (
        "earlier-peak",
        "warning",
        "The process had a higher peak before devprof attached. A budget below that peak fails.",
    )

    # The whole board
    BOARD_PARTLY_SEEN = (
        "board-partly-seen",
        "warning",
        "`meminfo` could not read everything, usually because it was not root. The rows still add up.",
    )
    MEMINFO_SUGGESTED = (
        "meminfo-suggested",
        "info",
        "Process 1 was watched, where `meminfo` would show the whole board.",
    )

    # Models
    INPUTS_ASSUMED = "inputs-assumed", "info", "An input was filled with ones, since none was given."
    CACHE_MADE_IN_RUN = (
        "cache-made-in-run",
        "warning",
        "The weight cache does not exist, so each run writes it and takes more memory.",
    )
    LAYERS_NOT_TIMED = "layers-not-timed", "info", "Says why the layers have no times of their own."
    SIZES_FROM_MADE_UP_VALUES = (
        "sizes-from-made-up-values",
        "warning",
        "The size of the model's tensors depends on the values of an input, and those were made up. The run gives no "
        "verdict.",
    )
    INPUTS_IN_ONE_PROCESS = (
        "inputs-in-one-process",
        "info",
        "A model's `--inputs` were also run in one process, as a service sees them. The verdict covers that run.",
    )
    BATCH_ASSUMED = "batch-assumed", "info", "The model's batch is open, and was taken as 1."
    PYTHON_ADDS = "python-adds", "info", "Gives the RSS that running the model from Python adds, as `bytes`."

    # Shrinking
    OVERRUN_PREDICTED = (
        "overrun-predicted",
        "warning",
        "A known kernel, or a layer's output, needs more than its buffer has.",
    )
    CANNOT_SHRINK = "cannot-shrink", "warning", "Says why `shrink` would refuse this project."
    NOT_SHRUNK = "not-shrunk", "error", "No smaller copy, or no settings, passed the proof."
    STEP_DROPPED = "step-dropped", "warning", "A step failed the proof and was left out. The other steps were kept."
    OVERRUN_MENDED = "overrun-mended", "info", "The original overruns a buffer, and the copy does not."
    NOT_TIMED = "not-timed", "warning", "Other work on the target kept an inference from being timed."
    TOO_SLOW = "too-slow", "error", "An inference slowed down by more than `--max-slowdown`."
    SLOWDOWN_NOT_CHECKED = (
        "slowdown-not-checked",
        "warning",
        "`--max-slowdown` was not applied, since the times are an emulator's or are missing, as for a service.",
    )
    CHANGED_OUTPUT_OFFERED = (
        "changed-output-offered",
        "warning",
        "A setting would save `bytes`, and was left out since it does not keep the model's output. "
        "`--allow-changed-output` takes it.",
    )
    OUTPUT_CHANGED = (
        "output-changed",
        "warning",
        "The chosen settings do not keep the model's output, as `--allow-changed-output` permits.",
    )
    DIFFERS_FROM_ITSELF = (
        "differs-from-itself",
        "warning",
        "Two runs of the unchanged model gave different outputs, so no setting's output can be compared.",
    )
    OUTPUT_DOES_NOT_VARY = (
        "output-does-not-vary",
        "warning",
        "The model gave one output for every input, so its agreement says little.",
    )

    # Leak tests
    LEAK = "leak", "error", "Each run leaves memory behind on the board."
    LEAK_IN_PROCESS = "leak-in-process", "error", "Each inference or cycle leaves memory behind inside the process."
    LEAK_TEST_STOPPED = "leak-test-stopped", "error", "A run failed, and the leak test stopped there."
    LEAK_INCONCLUSIVE = "leak-inconclusive", "warning", "The test can neither show a leak nor rule one out."
    IN_PROCESS_NOT_TESTED = "in-process-not-tested", "warning", "The work could not be repeated inside one process."
    OUTPUT_CHANGED_BY_REPEATS = (
        "output-changed-by-repeats",
        "warning",
        "The output was wrong only after the work had been repeated inside one process.",
    )
    ALLOCATED_AT_EXIT = "allocated-at-exit", "info", "Gives the heap that was still allocated at exit."

    # Saved logs
    LOG_READ = "log-read", "info", "Says how many readings a saved log holds, and which measure they give."
    TWO_SAMPLES = "two-samples", "warning", "The log has two snapshots, which give no interval."
    UNIT_ASSUMED = "unit-assumed", "info", "The log names no unit, so KiB is assumed."
    TARGET_ASSUMED = "target-assumed", "info", "No target was given, so the estimate is for the likeliest one."
    LOG_DAMAGED = "log-damaged", "warning", "Lines of the log have a wrong checksum, and their figures are left out."
    KERNEL_REPORT_PARTIAL = (
        "kernel-report-partial",
        "info",
        "The kernel's report of a shortage lacks some of its lines, so less of the board's memory is shown.",
    )
    OUT_OF_MEMORY_ELSEWHERE = (
        "out-of-memory-elsewhere",
        "warning",
        "The kernel killed another program or refused a request, and the log shows that the program reached its end.",
    )
    SEVERAL_RUNS = "several-runs", "info", "The log holds several runs, and the last is taken."
    EARLIER_OUTPUT_MISMATCH = "earlier-output-mismatch", "error", "An earlier run in the log had a wrong output."

    # Comparing dumps
    DUMPS_DIFFER = "dumps-differ", "error", "Names the first layer whose dumps differ."
    ORDER_UNKNOWN = "order-unknown", "info", "The order of execution is not known, so the layers go by name."
    NAN = "nan", "warning", "Both sides hold NaN in a layer."
    SEQUENCE_CONTINUED = "sequence-continued", "info", "The resumed run went on with the next input."
    SEQUENCE_REPLAYED = "sequence-replayed", "error", "The resumed run repeated inputs."
    SEQUENCE_SKIPPED = "sequence-skipped", "error", "The resumed run left inputs out."
    STREAMS_DRIFTED = (
        "streams-drifted",
        "error",
        "The run has several numbered series of dumps, and they are out of step with each other.",
    )

    # Comparing runs
    GROWTH = "growth", "error", "A total grew by more than both the allowance and its noise."
    BUFFER_GREW = "buffer-grew", "info", "Names the buffers that grew."
    CONDITIONS_DIFFER = (
        "conditions-differ",
        "warning",
        "The two sides differ in something else that moves the figures, such as the board or the threads.",
    )
    PARTLY_COMPARED = (
        "partly-compared",
        "warning",
        "The older result lacks a figure or has only a lower bound, or only the first process can be compared.",
    )
    NOT_MEASURED = (
        "not-measured",
        "error",
        "Growth cannot be ruled out, because the newer job failed, was not watched to its end, or has a missing or "
        "uncertain figure. It is a warning if a complete run lacks the job, or if growth is not being checked.",
        "warning",
    )
    NO_BASELINE = (
        "no-baseline",
        "warning",
        "There is no earlier figure to compare with, or `targets check` could not measure an empty program. For a "
        "job that is new in `diff`, it is only info.",
        "info",
    )
    NOT_COMPARED = "not-compared", "warning", "Names the jobs of a farm or of its baseline that were not compared."
    NOTHING_TO_COMPARE = (
        "nothing-to-compare",
        "error",
        "No figure could be compared. For a saved log without its project, it is only info.",
        "info",
    )
    GROWTH_ACCEPTED = "growth-accepted", "warning", "A total grew, and `--accept` let it pass."
    ACCEPTED = "accepted", "info", "Later runs are compared with this one."
    NOT_ACCEPTED = "not-accepted", "error", "The job was not measured to its end, so it cannot be a baseline."

    # targets check and clean
    BUILD = "build", "info", "Names the architecture and the compiler that projects are built with."
    BASELINE = "baseline", "info", "Gives the RSS of an empty program, from which `estimate` now starts."
    CPU_FEATURES = "cpu-features", "error", "The board's CPU lacks an instruction set that the build needs."
    RUNTIME_LACKING = (
        "runtime-lacking",
        "warning",
        "The board lacks a library, or a version of one, that a build needs.",
    )
    CLEANED = "cleaned", "info", "Gives the space that was freed."


class Finding(Value, frozen=True, kw_only=True):
    """Something worth knowing about a result. One of severity `error` fails the run.

    `command` is the next step, if that is one which a shell can run.
    """

    code: str
    message: str
    severity: Severity = "info"
    bytes: int | None = None
    buffers: tuple[str, ...] = ()
    command: str | None = None

    @classmethod
    def of(
        cls,
        code: Code,
        message: str,
        *,
        severity: Severity | None = None,
        bytes: int | None = None,
        buffers: tuple[str, ...] = (),
    ) -> "Finding":
        """Makes a finding of the catalogue. `severity` chooses another than the first of a kind that has several."""
        if severity and severity not in code.severities:
            raise ValueError(f"the catalogue does not allow {code} the severity {severity}")
        return cls(
            code=code.value, message=message, severity=severity or code.severities[0], bytes=bytes, buffers=buffers
        )
