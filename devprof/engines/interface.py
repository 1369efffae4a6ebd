"""The interface of an engine, which opens a path as a `Network` with a separate part for each role.

Only the preparer is required. See docs/architecture.md.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from devprof.base.progress import Task
from devprof.build.recipe import LibraryKind
from devprof.engines.choices import Choices
from devprof.engines.ledger_spec import EngineLedgerSpec
from devprof.engines.output_patterns import OutputPatterns
from devprof.engines.prediction import Prediction
from devprof.engines.shrinking import Shrinker
from devprof.errors import InputError
from devprof.formats.elf import Needs
from devprof.model import Build, Code, Finding
from devprof.target.arch import Arch
from devprof.target.baseline import Baseline
from devprof.target.schema import ToolchainSettings


class Machine(NamedTuple):
    """The machine that a network is estimated and prepared for. `baseline` is what `targets check` measured there."""

    arch: Arch
    threads: int = 1
    cores: int | None = None
    toolchain: ToolchainSettings = ToolchainSettings()
    static: bool = False
    baseline: Baseline | None = None
    # Whether a program may get transparent huge pages, without asking. Only the board can rule them out.
    may_have_huge_pages: bool = True
    page_bytes: int = 4096
    # As /proc/cpuinfo names them. It is empty if they are not known.
    cpu_features: tuple[str, ...] = ()
    # Whether its programs run on this machine.
    is_host: bool = False


class NoEstimate(InputError):
    """The error for a network that this installation cannot estimate. It can still be measured."""

    code = Code.NO_ESTIMATE.value
    # The little that a run's verdict needs, where the engine can tell it all the same.
    known: Prediction | None = None


class Estimator(Protocol):
    """Predicts a network's memory, with no compiler and no board."""

    def estimate(self, machine: Machine) -> Prediction: ...


@dataclass(frozen=True)
class Program:
    """A program on the host, ready to be sent to a board."""

    # The program with its symbols, if it has any.
    executable: Path
    build: Build
    # The copy to send, if there is one already.
    stripped: Path | None = None
    # These go before the user's own arguments.
    arguments: tuple[str, ...] = ()
    # What it needs in its working folder, by name there.
    files: Mapping[str, Path] = field(default_factory=dict)
    # Libraries that it opens itself, by their names in ../lib from there. The board must meet their needs too.
    libraries: Mapping[str, Path] = field(default_factory=dict)
    # On this machine it is started where it lies, since it may find its libraries and data through its own path.
    runs_in_place: bool = False
    # Source lines are given relative to this folder.
    source_root: Path | None = None
    findings: tuple[Finding, ...] = ()


class InstalledProgram(NamedTuple):
    """A program that is on the board already, by its path or its name there.

    The first of `other_names` that the board has stands in for a `path` that it lacks. `files` are what the program
    needs in its working folder, by name there.
    """

    path: str
    other_names: tuple[str, ...] = ()
    files: Mapping[str, Path] = {}


class PythonCommand(NamedTuple):
    """An interpreter, by its name or path, and what it is given.

    `options` are its own, up to any module or code, and `flags` are the letters of those that take no value.
    """

    interpreter: str
    options: tuple[str, ...] = ()
    flags: str = ""
    script: str | None = None
    module: str | None = None
    arguments: tuple[str, ...] = ()
    # The script's first line names the interpreter.
    has_shebang: bool = False

    @property
    def ignores_environment(self) -> bool:
        return "E" in self.flags or "I" in self.flags


class PythonApplication(NamedTuple):
    """A Python command, with the real paths of its folder and its script if those are on the host."""

    command: PythonCommand
    folder: Path | None
    script: Path | None
    requirements: Path | None


class Preparer(abc.ABC):
    """Makes a network into a program for a machine."""

    # Whether it compiles the program for the machine's architecture, thread count and link mode.
    compiles = False
    # Whether such a program can do without the board's libraries.
    links_statically = True
    # Whether it repeats its work for the leak test, though it has no debug-info string.
    repeats = False
    # What a program that is already built needs, so that a wrong target is refused before any connection.
    prebuilt: Needs | None = None
    # Whether its flags differ between builds, so that it is first run with --help.
    reads_help = False

    @abc.abstractmethod
    def prepare(self, machine: Machine, task: Task) -> Program | InstalledProgram: ...

    def arguments_from_help(self, help_text: str, machine: Machine) -> tuple[str, ...]:
        """Returns the arguments for the build of the program that printed this help."""
        return ()

    def sources(self) -> Mapping[str, Path]:
        """The user's files from which the program is made. They identify it when a run is resumed."""
        return {}


class Linkable(Estimator, Protocol):
    """A network as the library that an application links. Its estimate is of the library's part alone."""

    def build(self, machine: Machine, kind: LibraryKind, task: Task) -> Program: ...


class Case(NamedTuple):
    """One input of a job, with the output that it should give; or the `parts` that one process takes in turn."""

    name: str
    input: Path | None = None
    expected: Path | None = None
    parts: tuple["Case", ...] = ()


class Feed(NamedTuple):
    """The files that the program is given for a case, in the order of its arguments.

    Unless `checked`, the expected output among them is a stand-in, and the program's verdict means nothing.
    `arguments` go before their names, which end in `suffix` on the board.
    """

    files: tuple[Path, ...]
    checked: bool = True
    arguments: tuple[str, ...] = ()
    suffix: str = ".npy"


class Feeder:
    """Turns cases into the program's input files. This one passes on what the user gave."""

    # The endings of the files that count in a folder of inputs.
    suffixes: tuple[str, ...] = (".npy",)

    def default_case(self) -> Case:
        return Case("seeded")

    def together(self, cases: Sequence[Case]) -> Case | None:
        """Returns the case in which one process takes all these, if the program can and that could take more."""
        return None

    def check(self, case: Case, prediction: Prediction) -> None:
        """Raises InputError for files that the network cannot take."""

    def feed(self, case: Case, prediction: Prediction | None, scratch: Path) -> Feed:
        """Returns the files for one case. `scratch` is a folder of this case's own, for files that have to be made."""
        return Feed(tuple(path for path in (case.input, case.expected) if path))


class ModelOptions(NamedTuple):
    """The options that the user gives for a model file.

    `shapes` are by the name of an input or a dimension. `files` are the host's paths of the settings that name a file.
    `inputs` are all the given ones, whose shapes count. With `until_stopped`, inference goes on and on. With `unloads`,
    the model is released at the end, so that what remains is a leak. `library` and `program` are the user's own builds
    of the engine. With no `signatures`, all of the model's are run.
    """

    shapes: Mapping[str, tuple[int, ...]] = {}
    settings: Mapping[str, str] = {}
    library: Path | None = None
    program: Path | None = None
    signatures: tuple[str, ...] = ()
    files: Mapping[str, str] = {}
    inputs: tuple[Path, ...] = ()
    until_stopped: bool = False
    unloads: bool = False


@dataclass(frozen=True)
class Network:
    """A project, model or program that a user names on the command line, opened by its engine."""

    name: str
    preparer: Preparer
    estimator: Estimator | None = None
    patterns: OutputPatterns = field(default_factory=OutputPatterns)
    feeder: Feeder = field(default_factory=Feeder)
    library: Linkable | None = None
    # It is made on demand, since no other command needs its code.
    shrinker: Callable[[], Shrinker] | None = None
    # Only a model file has these three.
    configure: Callable[[ModelOptions], "Network"] | None = None
    ledger_spec: Callable[[], EngineLedgerSpec] | None = None
    choices: Callable[[], Choices] | None = None


@dataclass(frozen=True)
class Engine:
    """An engine that runs networks. Its module offers one of these as `ENGINE`."""

    # None for a path that is not this engine's, as told by its layout or its first bytes.
    open: Callable[[Path], Network | None]
    # Says what is amiss with a path that no engine could open, if it may have been meant for this one.
    objection: Callable[[Path], InputError | None] = lambda path: None
    # What a user gives it, as in "Give ...", if it can estimate that.
    estimates: str | None = None
    # The ending of such a path, which is left out of a job's name.
    suffix: str = ""
    # What its programs print, for one that comes prebuilt and for a saved log.
    patterns: OutputPatterns | None = None
    example: Path | None = None
