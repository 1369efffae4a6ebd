"""The judgement of a copy's libraries, on made-up runs, and which libraries a Makefile has."""

import pytest
from support import projects
from support.projects import edit, example_copy
from support.stripenet import stripenet

from devprof.build.recipe import Variant
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.shrink.proof.checks import CheckFailed
from devprof.engines.blueoil.shrink.proof.libraries import library_kinds
from devprof.engines.blueoil.shrink.proof.library_check import LibraryRun, check_libraries
from devprof.engines.blueoil.shrink.proof.observation import Fault, Inference, Observation
from devprof.target.arch import ARCHES

AVX = Variant(ARCHES["x86-avx"])
RIGHT, OTHER = LibraryRun(("a", "b", "c", "a")), LibraryRun(("a", "b", "c", "d"))
BROKEN = LibraryRun(failure="does not build")


def judged(copy, **originals):
    return check_libraries(copy, RIGHT.outputs, lambda kinds: {kind: originals[kind] for kind in kinds})


def test_libraries_with_the_programs_output_pass_without_those_of_the_original():
    proof = judged({"static": RIGHT, "shared": RIGHT})
    assert proof.check.passed and "static and shared" in proof.proved and not proof.not_proved


def test_a_library_may_differ_from_the_program_as_the_originals_does():
    assert judged({"shared": OTHER}, shared=OTHER).check.passed


@pytest.mark.parametrize(("copy", "original"), [(OTHER, RIGHT), (BROKEN, RIGHT), (BROKEN, OTHER)])
def test_one_wrong_library_fails_the_check(copy, original):
    with pytest.raises(CheckFailed, match="the copy's shared library") as failure:
        judged({"static": RIGHT, "shared": copy}, shared=original)
    assert (failure.value.check.name, failure.value.check.passed) == ("libraries", False)


@pytest.mark.parametrize("copy", [BROKEN, OTHER])
def test_a_library_that_is_broken_in_the_original_is_neither_a_fault_nor_a_pass(copy):
    alone = judged({"static": copy}, static=BROKEN)
    assert (alone.check, alone.proved) == (None, "") and "static library is not proved" in alone.not_proved
    beside = judged({"static": copy, "shared": RIGHT}, static=BROKEN)
    assert "static" not in beside.check.detail + beside.proved and beside.not_proved == alone.not_proved


def test_a_project_without_libraries_has_no_check_and_says_so():
    assert judged({}).check is None and "makes no library" in judged({}).not_proved


@pytest.mark.parametrize(
    "seen",
    [
        Observation([Inference({}, "a")] * 4, how_it_ended="ran out of time"),
        Observation([Inference({}, "a")] * 3, finished=True),
        Observation(fault=Fault("SIGSEGV", None, None, 0)),
    ],
)
def test_a_run_that_is_not_whole_has_no_outputs(seen):
    assert LibraryRun.of(seen).failure and not LibraryRun.of(seen).outputs


def test_only_the_libraries_that_the_makefile_makes_count(tmp_path):
    stripes = projects.write(stripenet(tmp_path), {"vendor/camera.a": ""})
    edit(stripes / "Makefile", "-pthread", "vendor/camera.a -pthread")
    roots = (example_copy(tmp_path / "example"), stripes, projects.project(tmp_path / "plain"))
    assert [list(library_kinds(BlueoilProject(root), AVX)) for root in roots] == [["static", "shared"], ["shared"], []]


def test_objects_are_shared_only_between_products_with_the_same_flags(tmp_path):
    project = BlueoilProject(example_copy(tmp_path / "example"))
    program, static, shared = (project.recipe(AVX._replace(library=kind)) for kind in (None, "static", "shared"))
    assert shared.shares_objects_with(static) and not shared.shares_objects_with(program)
