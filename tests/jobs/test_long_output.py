"""What devprof reads from an output is not lost, however much is printed around it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.evidence import analyse, finding_of

from devprof import api, engines
from devprof.base.units import MIB
from devprof.capture.evidence import Ending
from devprof.capture.kept_output import keywords_of

RIGHT, WRONG = "Comparison: Default network test  succeeded!!!\n", "Comparison: Default network test  failed...\n"
PATTERNS = engines.patterns_for_program("tool")
LINES, ONE_LINE = ("." * 63 + "\n") * 16384, "." * MIB
ARENA = r"arena (\d+)"


def printing(here, tmp_path, text, **options):
    (tmp_path / "text").write_text(text)
    request = api.make_request(on_board="/bin/cat", arguments=[str(tmp_path / "text")], **options)
    return api.flash_and_measure(request, [here]).results[0]


@pytest.mark.compiler
@pytest.mark.parametrize(
    "text",
    [
        pytest.param(LINES * 3 + WRONG + LINES + RIGHT, id="short lines"),
        pytest.param(ONE_LINE * 3 + WRONG.strip() + ONE_LINE + RIGHT, id="one line"),
        pytest.param((ONE_LINE * 2)[:-20] + WRONG + LINES + RIGHT, id="across the end of the start"),
        pytest.param(RIGHT + LINES * 3 + WRONG + ONE_LINE[: 16384 - 20], id="across the start of the end"),
        pytest.param(LINES * 2 + RIGHT * 20000 + WRONG + RIGHT * 1000, id="among successes"),
        pytest.param(LINES * 2 + "it failed\n" * 50000 + WRONG + LINES + RIGHT, id="among other failures"),
    ],
)
def test_a_failed_comparison_is_found(here, tmp_path, text):
    result = printing(here, tmp_path, text)
    assert (result.exit_code, result.run.output_check) == (1, "failed")


@pytest.mark.compiler
def test_a_right_output_passes_and_announcements_add_up(here, tmp_path):
    text = "".join(f"{LINES}arena {size}\n{RIGHT}" for size in (1, 20, 300, 4000)) + LINES + "the end\n"
    result = printing(here, tmp_path, text, announce_pattern=ARENA, announce_sum=True)
    assert (result.exit_code, result.run.output_check, result.announced.bytes) == (0, "passed", 4321)
    assert result.run.output.endswith(LINES[-16000:] + "the end\n")


@pytest.mark.parametrize(
    ("lost", "check"),
    [((), "passed"), (("failed",), "passed"), (("failed", "Comparison: "), "not-checked"), (None, "not-checked")],
)
def test_an_output_that_may_have_lost_a_failure_does_not_pass(lost, check):
    ending = Ending(pid=7, exit_status=0, output_bytes=9 * MIB, lost_keywords=lost)
    result = analyse(output=RIGHT, patterns=PATTERNS, ending=ending)
    assert (result.run.output_check, result.exit_code) == (check, int(check != "passed"))


@pytest.mark.parametrize("line", [RIGHT.strip() + WRONG, "arena 5 " + WRONG, WRONG.strip() + "[ 1.000000] \n" * 99])
def test_nothing_else_on_its_line_hides_a_failed_comparison(line):
    assert analyse(output=line, patterns=PATTERNS.announcing(ARENA, 1, summed=False)).run.output_check == "failed"


@pytest.mark.parametrize(("needs_verdict", "severity"), [(True, "error"), (False, "warning")])
def test_an_expected_output_without_a_verdict_is_not_a_pass(needs_verdict, severity):
    result = analyse(patterns=PATTERNS, has_expected=True, needs_verdict=needs_verdict)
    assert (result.run.output_check, finding_of(result, "output-not-checked").severity) == ("not-checked", severity)


@given(st.data())
@pytest.mark.parametrize(
    "pattern",
    [
        ARENA,
        r"(?i)Heap (\d)",
        r"(?i:Heap)=(\d)",
        r"(\d) (?:KB|kilobytes)?",
        r"(?:ab|c*|de)(\d)",
        r"(?:used|uses|é) (\d)",
    ],
)
def test_each_line_that_a_pattern_matches_has_one_of_its_keywords(pattern, data):
    line = data.draw(st.from_regex(re.compile(pattern), fullmatch=True))
    assert any(keyword in line for keyword in keywords_of(pattern))
