"""A bad value is refused alike on the command line, in a plan and by the API, under the caller's name for it."""

import inspect
import math
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace
from support.cli import refusal

from devprof import api
from devprof.cli.dispatch import cli
from devprof.errors import InputError
from devprof.model import BudgetOn, metrics
from devprof.options.measurement import Measurement, Subject
from devprof.options.option import options_in
from devprof.options.request import Job
from devprof.runs.plan import read_plan
from devprof.store.run_folder import MANIFEST, Manifest

DECLARED = [*options_in(Subject), *options_in(Measurement)]
SAVED = Path(__file__).parents[1] / "data/format-1/measure"
WRONG_FOR_ALL = [object(), b"bytes", math.nan, [None], {1: 2}]


def plan_with(folder, keys, top=""):
    (folder / "plan.toml").write_text(f'targets = ["x86"]\n{top}\n[[job]]\non_board = "true"\n{keys}\n')
    return folder / "plan.toml"


def error_of(function, *arguments, **keywords):
    with pytest.raises(InputError) as raised:
        function(*arguments, **keywords)
    return raised.value


@pytest.mark.parametrize(
    ("flags", "key", "keywords", "words"),
    [
        (["--threads", "-3"], "threads = -3", {"threads": -3}, "-3 is out of range"),
        (["--threads", "4097"], "threads = [1, 4097]", {"threads": 4097}, "from 1 to 4,096"),
        (["--budget", "lots"], 'budget = "lots"', {"budget": "lots"}, "not a size"),
        (["--timeout", "nan"], "timeout = nan", {"timeout": math.nan}, "nan s cannot be right"),
        (["--duration", "0"], "duration = 0", {"duration": 0}, "0 s cannot be right"),
        (["--duration", "inf"], "duration = inf", {"duration": math.inf}, "up to 4 million"),
        (["--announce-unit", "feet"], 'announce_unit = "feet"', {"announce_unit": "feet"}, "not a unit"),
        (["--announce-pattern", "a"], 'announce_pattern = "a"', {"announce_pattern": "a"}, "no group"),
        (["--announce-pattern", "("], 'announce_pattern = "("', {"announce_pattern": "("}, "not a regular"),
        (["--file", "gone"], 'files = ["gone"]', {"files": ["gone"]}, "gone does not exist"),
        (["--estimate", "gone"], 'estimate = "gone"', {"estimate": "gone"}, "gone does not exist"),
        (["--env", "1=a"], 'env = { 1 = "a" }', {"env": {"1": "a"}}, "cannot name an environment variable"),
        (["--shape", "x=1x-2"], 'shape = { x = "1x-2" }', {"shapes": {"x": "1x-2"}}, "not a shape for x"),
        (["--set", "a"], 'set = ["a"]', {"settings": ["a"]}, "Write KEY=VALUE"),
        (["--label", "x" * 1001], f'label = "{"x" * 1001}"', {"label": "x" * 1001}, "1,001 characters"),
        (
            ["--set", "a.b=1", "--set", "a.b=2"],
            'set = { "a.b" = 1, a = { b = 2 } }',
            {"settings": {"a.b": 1, "a": {"b": 2}}},
            "a.b was given twice",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_all_three_interfaces_give_one_reason(tmp_path, here, flags, key, keywords, words):
    (keyword,) = keywords
    name, reason = str(error_of(api.make_request, on_board="true", **keywords)).split(": ", 1)
    assert name == keyword and words in reason
    assert str(refusal("flash-and-measure", "--on-board", "true", "-t", here, *flags)) == f"{flags[0]}: {reason}"
    plan = plan_with(tmp_path, key)
    assert str(error_of(read_plan, plan)) == f"{plan}, job 1: {key.split()[0]}: {reason}"


def test_all_three_interfaces_make_one_request(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").touch()
    made = api.make_request(
        on_board="true",
        threads=np.int64(2),
        budget="1MiB",
        budget_on="heap",
        timeout=np.float64(9),
        rerun=False,
        arguments=["data"],
        env={"A": " b=c"},
        files="data",
        shapes={"x": (1, 3)},
        settings={"a": {"b": True}},
        announce_unit="KiB",
    )
    assert (made.budget, made.announce_unit, made.variables) == (1 << 20, 1024, {"A": " b=c"})
    assert (made.shapes, made.settings, made.files) == ({"x": (1, 3)}, {"a.b": "true"}, (str(tmp_path / "data"),))

    keys = (
        'budget_on = "heap"\ntimeout = 9\nargs = ["data"]\nenv = { A = " b=c" }\nfiles = ["data"]\n'
        'shape = { x = [1, 3] }\nset = { a.b = true }\nannounce_unit = "KiB"'
    )
    _, [(_, planned)] = read_plan(plan_with(tmp_path, keys, top='threads = 2\nbudget = "1MiB"\nrerun = false'))
    typed = []
    monkeypatch.setattr(api, "flash_and_measure", lambda request, *_, **__: typed.append(request) or api.Run())
    flags = "--threads 2 --budget 1MiB --budget-on heap --timeout 9 --no-rerun --file data --shape x=1x3 --set a.b=true"
    words = ["flash-and-measure", "--on-board", "true", *flags.split(), "--announce-unit", "KiB", "--env", "A= b=c"]
    cli.main([*words, "--json", "--", "data"], standalone_mode=False, obj=["data"])
    assert [planned, *typed] == [made, made]

    manifest = Manifest(command="leak", started="", jobs=(Job(target="x86", request=made, folder="x86"),))
    MANIFEST.save(tmp_path / "run.json", manifest)
    assert MANIFEST.load(tmp_path / "run.json") == manifest


def test_a_request_is_stored_with_the_released_keys_and_defaults():
    stored = msgspec.to_builtins(api.make_request(on_board="/bin/true"))
    released = {
        "kind": "on-board",
        "path": "/bin/true",
        "name": "true",
        "timeout": 600.0,
        "announce_unit": 1,
        "budget_on": "total",
        "rerun": True,
        "arguments": (),
        "files": (),
        **dict.fromkeys(("deep", "find_minimum", "announce_sum"), False),
        **{key: {} for key in ("argument_files", "variables", "shapes", "settings")},
        **dict.fromkeys(("input", "expected", "inputs", "threads", "budget", "announce_pattern", "estimate_file")),
        **dict.fromkeys(("runs", "duration", "project", "engine_library", "label")),
    }
    assert {key: stored[key] for key in released} == released


@pytest.mark.parametrize(
    "keywords",
    [
        *({"threads": value} for value in ("2", True, 2.0)),
        *({"timeout": value} for value in ("9", True)),
        *({"budget": value} for value in (True, -1)),
        *({"rerun": value} for value in (1, "false")),
        *({"budget_on": value} for value in ("RSS", None)),
        *({"env": {"A": 1}}, {"shapes": {"x": None}}, {"settings": {"a": None}}, {"arguments": ["\0"]}, {"label": 7}),
    ],
    ids=str,
)
def test_a_value_of_nearly_the_right_type_is_refused(keywords):
    error = error_of(api.make_request, on_board="true", **keywords)
    assert error.message.startswith(f"{next(iter(keywords))}: ") and error.hint


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="'thread'"):
        api.make_request(on_board="true", thread=2)


def test_a_request_that_a_script_changed_is_checked_again(here):
    request = api.make_request(on_board="true")
    for field, value in (("budget_on", "RSS"), ("threads", -3), ("runs", 1)):
        assert error_of(api.flash_and_measure, replace(request, **{field: value}), here).message.startswith(field)
    assert "without its input" in error_of(api.leak, replace(request, expected="/y.npy"), here).message


@pytest.mark.parametrize(
    ("keywords", "flags", "said"),
    [
        ({"expected": "."}, ["--expected", "."], "{0}expected was given without its input. Add {0}input."),
        ({"input": ".", "inputs": "."}, ["--input", ".", "--inputs", "."], "Both {0}input and {0}inputs were given."),
        ({"project": ".", "estimate": "."}, ["--project", ".", "--estimate", "."], "Both {0}project and {0}estimate"),
        ({"duration": 9, "timeout": 3}, ["--duration", 9, "--timeout", 3], "Leave out {0}timeout:"),
        ({"announce_sum": True}, ["--announce-sum"], "Add {0}announce{1}pattern."),
    ],
)
def test_options_that_do_not_go_together(here, keywords, flags, said):
    assert said.format("", "_") in str(error_of(api.make_request, on_board="true", **keywords))
    assert said.format("--", "-") in str(refusal("leak", "--on-board", "true", "-t", here, *flags))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (
            ["estimate", "--example", "--budget-on", "RSS"],
            "--budget-on: 'RSS' is not one of total, rss, anonymous, heap",
        ),
        (["estimate", "--example", "--threads", "two"], "--threads: 'two' is not a whole number"),
        (["reconcile", "--log", "x", "--threads", 0], "--threads: 0 is out of range"),
        (["leak", "--runs", 1, "--resume", "x"], "--runs: 1 is out of range"),
        (["leak", "--from-log", "x", "--runs", 0], "--runs: 0 is out of range"),
        (["leak", "--from-log", "x", "--runs", 3, "--unit", "feet"], "--unit: 'feet' is not a unit"),
        (["leak", "--from-log", "x", "--runs", 3, "--budget", "1MiB"], "no use for --budget"),
        (["leak", "--from-log", "x", "--runs", 3, "net.prj"], "no use for net.prj"),
        (["leak", "--from-log", "x"], "--from-log needs --runs"),
        (["leak", "--resume", "x", "--unit", "KiB"], "Add --from-log"),
        (["build", "--example", "--library", "dynamic"], "--library: 'dynamic' is not one of static, shared"),
        (["shrink", "--example", "--out", "x", "--max-slowdown", 5], "--max-slowdown: '5' is not a share"),
        (["compare", "a", "b", "--tolerance", "nan"], "--tolerance: A tolerance of nan"),
        (["diff", "a", "b", "--max-growth", 5], "--max-growth: '5' is not an allowed growth"),
        (["history", "a", "--format", "lava"], "--format: 'lava' is not one of"),
        (["board", "up", "armv7-neon", "--swap", "some"], "--swap: 'some' is not a size"),
    ],
)
def test_the_options_of_other_commands(words, said):
    assert said in str(refusal(*words))


@pytest.mark.parametrize(
    ("top", "said"),
    [
        ("retries = 11", "retries: 11 is out of range"),
        ('max_growth = "5"', "max_growth: '5' is not an allowed growth"),
        ('budget_on = "RSS"', "budget_on cannot be 'RSS'"),
        ("threads = true", "got `bool` - at `threads`"),
    ],
)
def test_the_keys_of_a_whole_plan(tmp_path, top, said):
    assert said in str(error_of(read_plan, plan_with(tmp_path, "", top)))


def good_arguments(tmp_path, here):
    """Gives each parameter that has no default, and each that says where, a value that passes its check."""
    paths = dict.fromkeys(("log", "a", "b", "out"), tmp_path / "absent") | dict.fromkeys(("run", "old", "new"), SAVED)
    return paths | {
        **dict.fromkeys(("target", "targets", "spec"), here),
        "request": api.make_request(on_board="true"),
        "project": api.EXAMPLE,
        "program": api.EXAMPLE,
        "plan": plan_with(tmp_path, f'targets = ["{here}"]'),
        "process": "absent",
        "runs": 2,
        "name": "bench",
        "url": "local://",
    }


@pytest.mark.parametrize("name", [name for name in api.__all__ if inspect.isfunction(getattr(api, name))])
def test_every_parameter_of_the_api_refuses_a_wrong_type_by_name(tmp_path, here, name):
    function, good = getattr(api, name), good_arguments(tmp_path, here)
    parameters = inspect.signature(function).parameters
    arguments = {key: value for key, value in good.items() if key in parameters}
    for parameter in parameters:
        for wrong in WRONG_FOR_ALL:
            error = error_of(function, **arguments | {parameter: wrong})
            assert error.message.startswith(f"{parameter}: ") and error.hint, (parameter, wrong)


@pytest.mark.parametrize("command", ["estimate", "attach", "reconcile", "farm", "build"])
def test_a_function_has_a_parameter_for_each_option_that_belongs_to_its_command(command):
    declared = {option.keyword for option in DECLARED if command in option.commands} - {"example"}
    assert declared <= inspect.signature(getattr(api, command)).parameters.keys()


def test_the_flag_budget_on_agrees_with_the_model():
    (flag,) = [option for option in cli.commands["estimate"].params if option.name == "budget_on"]
    assert flag.type.choices == get_args(BudgetOn)
    assert flag.default == metrics.DEFAULT.budget_on
