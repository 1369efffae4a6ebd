"""The conditions of a measurement: the board, the build, the upload and how the program ended."""

from typing import Literal

from devprof.errors import DevprofError, Status
from devprof.model.value import Value


class Failure(Value, frozen=True, kw_only=True):
    """Why devprof could not finish. `code` is that of the finding which says the same."""

    stage: str
    message: str
    hint: str
    exit_code: int
    code: str | None = None

    @classmethod
    def of(cls, error: DevprofError, stage: str) -> "Failure":
        return cls(stage=stage, message=error.message, hint=error.hint, exit_code=error.exit_code, code=str(error.code))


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


class InputResult(Value, frozen=True, kw_only=True):
    """The outcome and the peaks of one input of a sweep."""

    name: str
    status: Status
    output_check: str
    heap_peak_bytes: int | None = None
    rss_peak_bytes: int | None = None
    job_peak_bytes: int | None = None
    job_total_bytes: int | None = None
