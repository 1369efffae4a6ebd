"""The one place that gives verdicts, and that no other code does."""

import ast
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import devprof
from devprof.model.verdicts import Figure, Verdict, judge, worst

ROOT = Path(devprof.__file__).parent
PASSES = {"fits", "no-growth", "no-leak", "same", "passed"}


@pytest.mark.parametrize(
    ("figure", "verdict"),
    [
        (Figure.exact(10), Verdict.PASS),
        (Figure.exact(11), Verdict.FAIL),
        (Figure.within(8, 2), Verdict.PASS),
        (Figure.within(9, 2), Verdict.UNKNOWN),
        (Figure.within(12, 2), Verdict.UNKNOWN),
        (Figure.within(13, 2), Verdict.FAIL),
        (Figure.exact(1).as_lower_bound("cut"), Verdict.UNKNOWN),
        (Figure.exact(11).as_lower_bound("cut"), Verdict.FAIL),
        (Figure.unknown("unread"), Verdict.UNKNOWN),
        (Figure.exact(math.nan), Verdict.UNKNOWN),
    ],
)
def test_only_a_figure_that_is_surely_within_its_limit_passes(figure, verdict):
    assert judge(figure, 10) is verdict


def test_checks_together_are_as_bad_as_the_worst_and_none_is_no_pass():
    assert worst([Verdict.PASS, Verdict.FAIL, Verdict.UNKNOWN]) is Verdict.FAIL
    assert worst([Verdict.PASS, Verdict.UNKNOWN]) is worst([]) is Verdict.UNKNOWN


@given(st.lists(st.integers(-99, 99), min_size=3, max_size=3), st.lists(st.integers(-99, 99), min_size=3, max_size=3))
def test_a_difference_holds_the_difference_of_the_true_values(first, second):
    (least, truth, most), (other_least, other_truth, other_most) = sorted(first), sorted(second)
    difference = Figure(least, least, most).minus(Figure(other_most, other_least, other_most))
    assert difference.least <= truth - other_truth <= difference.most


def passes_made_in(source):
    """Returns the lines that have a word for a pass, other than to test for it or in a type."""
    tree = ast.parse(source)
    tests = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare | ast.MatchValue)
        or (isinstance(node, ast.Subscript) and ast.unparse(node.value) == "Literal")
    ]
    allowed = {inner for node in tests for inner in ast.walk(node)}
    return [
        node.lineno
        for node in ast.walk(tree)
        if node not in allowed
        and (
            (isinstance(node, ast.Constant) and node.value in PASSES)
            or (isinstance(node, ast.Attribute) and node.attr == "PASS")
        )
    ]


def test_no_other_code_gives_a_pass():
    assert passes_made_in('a = "fits"\nb = c == "fits"\nd = Verdict.PASS\ne = f is Verdict.PASS') == [1, 3]
    made = {str(path.relative_to(ROOT)): passes_made_in(path.read_text()) for path in ROOT.rglob("*.py")}
    assert [name for name, lines in made.items() if lines] == ["model/verdicts.py"]
