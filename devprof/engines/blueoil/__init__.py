"""Blueoil's generated C++ projects. No other folder knows its phrases, formulas or file names."""

from pathlib import Path

from devprof.engines.blueoil.example import EXAMPLE
from devprof.engines.blueoil.output import PATTERNS
from devprof.engines.interface import Engine, Network
from devprof.engines.shrinking import Shrinker
from devprof.errors import InputError

_SUFFIX = ".prj"
_WANTED = "the NAME.prj folder that Blueoil generated"


def _lacking(folder: Path) -> str | None:
    """Returns the file that `folder` lacks to be a project, or None if it is one."""
    if not any((folder / name).is_file() for name in ("GNUmakefile", "makefile", "Makefile")):
        return "Makefile"
    if not (folder / "src/network.cpp").is_file():
        return "src/network.cpp"
    return None


def _open(path: Path) -> Network | None:
    if not path.is_dir() or _lacking(path):
        return None
    from devprof.engines.blueoil.feed import TensorFeeder
    from devprof.engines.blueoil.library import ProjectLibrary
    from devprof.engines.blueoil.predict import SourceEstimator
    from devprof.engines.blueoil.project import BlueoilProject
    from devprof.engines.blueoil.project.build import MakePreparer

    root = path.resolve()
    name = "example" if root == EXAMPLE else root.name.removesuffix(_SUFFIX)
    project, feeder = BlueoilProject(root, name), TensorFeeder(root)

    def shrinker() -> Shrinker:
        from devprof.engines.blueoil.shrink.shrinker import ProjectShrinker

        return ProjectShrinker(project, feeder)

    estimator, library = SourceEstimator(project), ProjectLibrary(project)
    return Network(name, MakePreparer(project), estimator, PATTERNS, feeder, library, shrinker)


def _objection(path: Path) -> InputError | None:
    if not path.is_dir():
        return None
    inner = next(path.glob("*" + _SUFFIX), None)
    hint = f"Did you mean {inner}?" if inner else f"Give {_WANTED}."
    return InputError(f"{path} is not a project: it has no {_lacking(path)}.", hint)


ENGINE = Engine(
    open=_open,
    objection=_objection,
    estimates=_WANTED,
    suffix=_SUFFIX,
    patterns=PATTERNS,
    example=EXAMPLE,
)
