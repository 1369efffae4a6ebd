"""A string is one thing, and never a sequence of letters."""

from pathlib import Path

import pytest

from devprof import api


@pytest.mark.compiler
def test_one_target_needs_no_list(here):
    for target, name in (("x86", "x86"), (Path(here), "here"), (api.load_target("x86"), "x86")):
        assert [result.target for result in api.estimate(api.EXAMPLE, target).results] == [name]
    run = api.flash_and_measure(api.make_request(on_board="true"), here)
    assert [(result.target, result.status) for result in run.results] == [("here", "ok")]
    assert [result.target for result in api.clean(here).results] == ["here"]


def test_one_file_or_tag_needs_no_list(here):
    assert api.make_request(on_board="true", files=here).files == (here,)
    path = api.add_target("one-tag", "ssh://board.invalid", tags="lab")
    assert api.load_target("one-tag").tags == ("lab",)
    path.unlink()


def test_arguments_in_one_string_are_refused():
    with pytest.raises(api.DevprofError, match="one string"):
        api.make_request(on_board="ls", arguments="-l /")
