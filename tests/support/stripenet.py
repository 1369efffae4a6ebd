"""A project whose kernels take scratch as generated ones do, and that devprof can be made to recognise."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from devprof.build.recipe import Variant
from devprof.engines.blueoil.cpp.source import SourceFile
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.shrink.planning import kernels
from devprof.engines.blueoil.shrink.planning.outline_reader import read_outline
from devprof.target.arch import ARCHES
from support.projects import edit

STRIPENET = Path(__file__).parent.parent / "data/stripenet.prj"


def stripenet(folder, *, static_scratch=False):
    project = shutil.copytree(STRIPENET, folder / "stripenet.prj")
    if static_scratch:
        edit(project / "Makefile", "-fPIC", "-fPIC -DSTATIC_SCRATCH")
        edit(project / "src/network.cpp", "quantize1, quantize_tmp_buffer.get())", "quantize1, nullptr)")
    return project


@contextlib.contextmanager
def recognising(project=STRIPENET):
    """The project's kernels count as known ones, as they are now."""
    files = [*project.glob("src/*.cpp"), *project.glob("include/*.h")]
    known = frozenset(kernels.fingerprint(SourceFile(path, path.name)) for path in files)
    real = kernels.known_sources
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "known_sources", lambda family: known if family == "blueoil" else real(family))
        yield


def outline_of(project, arch="x86-avx", threads=2):
    return read_outline(BlueoilProject(project).read(Variant(ARCHES[arch]), threads, threads))


def target_here(folder, arch="x86-avx"):
    """Writes a target file for this machine, with a lock of its own."""
    path = folder / f"{arch}-here.toml"
    path.write_text(f'extends = "{arch}"\nwork_root = "{folder}/root"\n')
    return path


def plain_make(project, scratch, *arguments):
    """Builds a copy of the project with nothing of devprof's, and returns that copy."""
    copy = shutil.copytree(project, scratch)
    done = subprocess.run(["make", "-j2", "build", *arguments], cwd=copy, capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    return copy


def output_hash(binary, threads, seed=0):
    given, expected = binary.with_name("input.npy"), binary.with_name("expected.npy")
    np.save(given, np.random.default_rng(seed).random((1, 64, 64, 3), np.float32))
    np.save(expected, np.zeros((1, 8, 8, 8), np.float32))
    variables = os.environ | {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "passive"}
    return re.search(r"hash (\w+)", subprocess.check_output([binary, given, expected], env=variables, text=True))[1]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
