"""Which requests are Python applications, and how their command lines are read."""

import pytest

from devprof import api
from devprof.engines.python import interpreter_command
from devprof.errors import InputError
from devprof.jobs.python import python_application, with_python
from devprof.runs.plan import read_plan
from devprof.target import load_target


@pytest.mark.parametrize(
    ("words", "options", "script", "module", "arguments"),
    [
        ("app.py -m x", "", "app.py", None, "-m x"),
        ("-u -X dev -Wignore app.py a", "-u -X dev -Wignore", "app.py", None, "a"),
        ("-m pkg.tool -c a", "-m pkg.tool", None, "pkg.tool", "-c a"),
        ("-umpkg a", "-umpkg", None, "pkg", "a"),
        ("-c pass a.py", "-c pass", None, None, "a.py"),
        ("--check-hash-based-pycs never -- -a.py", "--check-hash-based-pycs never --", "-a.py", None, ""),
        ("-X", "-X", None, None, ""),
    ],
)
def test_an_interpreters_words_are_divided_as_python_does(words, options, script, module, arguments):
    command = interpreter_command("python3", words.split())
    assert (" ".join(command.options), command.script, command.module) == (options, script, module)
    assert " ".join(command.arguments) == arguments


@pytest.mark.parametrize(
    ("first_line", "expected"),
    [
        ("import os", ("python3", ())),
        ("#!/usr/bin/env python3.12\r", ("python3.12", ())),
        ("#!/usr/bin/env -S python -u", ("python", ("-u",))),
        ("#! /opt/venv/bin/python -s", ("/opt/venv/bin/python", ("-s",))),
        ("#!/usr/bin/env -S uv run --script", None),
        ("#!/usr/bin/python2", None),
    ],
)
def test_a_scripts_first_line_chooses_its_interpreter(tmp_path, first_line, expected):
    (tmp_path / "app.py").write_text(f"{first_line}\n")
    application = python_application(api.make_request(tmp_path / "app.py"), load_target("aarch64-neon"))
    assert (application and application.command[:2]) == expected


def test_a_bare_name_is_the_targets_program_unless_a_file_has_it(tmp_path):
    assert api.make_request("sleep", folder=tmp_path).kind == "on-board"
    (tmp_path / "sleep").touch()
    assert api.make_request("sleep", folder=tmp_path).path == str(tmp_path / "sleep")
    (tmp_path / "python").mkdir()
    request = api.make_request("python", arguments=["-m", "camera"], folder=tmp_path)
    assert (request.kind, request.name, request.python_folder) == ("on-board", "camera", str(tmp_path))


@pytest.mark.parametrize(
    ("program", "keywords", "words"),
    [
        ("no-such-program", {}, "no-such-program does not exist"),
        ("python3", {"arguments": ["gone.py"]}, "script gone.py does not exist"),
        ("sleep", {"requirements": "r.txt"}, "requirements is for a Python application"),
        ("python3", {"requirements": "r.txt", "arguments": ["-uI", "-m", "x"]}, "With -E or -I"),
    ],
)
def test_wrong_requests(tmp_path, program, keywords, words):
    (tmp_path / "r.txt").touch()
    with pytest.raises(InputError, match=words):
        api.make_request(program, folder=tmp_path, **keywords)


def test_a_virtual_environment_is_not_sent_to_a_board(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").touch()
    request, board = api.make_request(tmp_path / "bin/python"), load_target("aarch64-neon")
    assert python_application(request, board) is None  # it may have been built for the board
    (tmp_path / "pyvenv.cfg").touch()
    with pytest.raises(InputError, match="are this machine's"):
        python_application(request, board)


def test_a_plan_takes_requirements_and_only_its_python_job_gets_a_board_with_python(tmp_path):
    for name in ("app.py", "r.txt"):
        (tmp_path / name).touch()
    (tmp_path / "plan.toml").write_text(
        'targets = ["aarch64-neon"]\n[[job]]\nprogram = "app.py"\nrequirements = "r.txt"\n[[job]]\nprogram = "sleep"\n'
    )
    (_, python), (_, other) = read_plan(tmp_path / "plan.toml")[1]
    assert python.requirements == str(tmp_path / "r.txt")
    board = load_target("aarch64-neon")
    assert [with_python(board, request).virtual.packages for request in (python, other)] == [("python3",), ()]
