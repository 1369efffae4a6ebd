"""An option that has one value is not given two."""

import click
import pytest
from support.cli import refusal

from devprof.cli.dispatch import cli


def single_valued(command=cli, path=()):
    for option in command.params:
        if isinstance(option, click.Option) and not option.multiple and not option.is_flag:
            yield (*path, option.opts[-1])
    for name, inner in getattr(command, "commands", {}).items():
        yield from single_valued(inner, (*path, name))


def parsed(*words):
    return cli.commands[words[0]].make_context(words[0], list(words[1:])).params


@pytest.mark.parametrize("words", list(single_valued()), ids=" ".join)
def test_two_values_are_refused(words):
    *command, flag = words
    assert refusal(*command, flag, "1", f"{flag}=4").message == f"{flag} was given twice, as '1' and as '4'."


def test_a_short_flag_and_its_long_one_are_one_option():
    assert "--target was given twice" in refusal("attach", "1", "-t", "a", "--target", "b").message


def test_a_flag_and_its_opposite_are_refused():
    assert refusal("leak", "--rerun", "--no-rerun").message == "Both --rerun and --no-rerun were given."


def test_one_value_may_be_repeated():
    given = parsed("flash-and-measure", "--threads", "4", "--threads=4", "--deep", "--deep", "--no-rerun", "--no-rerun")
    assert (given["threads"], given["deep"], given["rerun"], given["find_minimum"]) == (4, True, False, False)


@pytest.mark.parametrize(
    ("flag", "first", "same", "other"),
    [("--shape", "x=1x3", "x = [1, 3]", "x=1x4"), ("--set", "x=1", "x=1", "x=2"), ("--env", "x=1", "x=1", "x=secret")],
)
def test_one_name_has_one_value(here, flag, first, same, other):
    command = ("leak", "--on-board", "true", "-t", here, "--runs", 1, flag, first)
    assert refusal(*command, flag, other).message == f"{flag}: x was given twice, with different values."
    assert refusal(*command, flag, same).message.startswith("--runs")  # which is checked after it
