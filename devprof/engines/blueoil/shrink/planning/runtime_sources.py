"""Tells the files of Blueoil's runtime, and of the example's, from those that were generated, written or edited."""

import functools
from collections.abc import Callable
from pathlib import Path

from devprof.engines.blueoil.cpp.source import SourceFile
from devprof.engines.blueoil.example import EXAMPLE
from devprof.engines.blueoil.shrink.planning import kernels


@functools.cache
def _fingerprints() -> frozenset[str]:
    lines = Path(__file__).with_name("runtime_sources.txt").read_text().splitlines()
    example = [*EXAMPLE.glob("src/func/**/*.cpp"), EXAMPLE / "include/tensor_view.h"]
    return frozenset(
        [
            *(line.split()[0] for line in lines if not line.startswith("#")),
            *(kernels.fingerprint(SourceFile(path, path.name)) for path in example),
        ]
    )


def runtime_test() -> Callable[[SourceFile], bool]:
    """Returns a test of whether a file is an unedited one of a runtime, whose functions keep no pointer."""
    known = _fingerprints() | kernels.known_sources("blueoil")
    return lambda file: kernels.fingerprint(file) in known
