import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from support.cli import COMMAND, devprof, run_json

from devprof import api
from devprof.cli.dispatch import cli
from devprof.cli.output import show
from devprof.errors import LinkLost
from devprof.model import Execution, Finding, Result, Run

DOCS = Path(__file__).parents[2] / "docs"


def commands(command=cli, path=()):
    yield path
    for name, inner in command.commands.items() if isinstance(command, click.Group) else ():
        yield from commands(inner, (*path, name))


@pytest.mark.parametrize("path", list(commands()), ids=" ".join)
def test_every_help_has_an_example(path):
    assert re.search(rf"Examples?:\n +devprof {' '.join(path)}", CliRunner().invoke(cli, [*path, "--help"]).stdout)


def test_help_loads_nothing_heavy():
    """A command's own help may load the model, and with it msgspec, for the choices of --budget-on."""
    script = (
        "import sys; from devprof.cli.dispatch import cli;"
        "show = lambda name, command: command.get_help(command.make_context(name, [], resilient_parsing=True));"
        "show('devprof', cli); print(*sys.modules);"
        "[show(*named) for named in cli.commands.items()]; print(*sys.modules)"
    )
    for_devprof, for_commands = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "msgspec" not in for_devprof.split()
    assert {"numpy", "paramiko", "rich", "jinja2", "elftools", "tree_sitter"}.isdisjoint(for_commands.split())


@pytest.mark.parametrize(
    "arguments",
    [
        ["estimate"],
        ["estimate", "--no-such"],
        ["flash-and-measure", "/nowhere"],
        ["flash-and-measure", "--example", "--budget", "lots"],
        ["leak", "--from-log", "x"],
    ],
)
@pytest.mark.slow
def test_json_is_one_object_even_for_bad_usage(arguments):
    run = run_json(*arguments, code=2)
    assert (run["schema"], run["error"]["exit_code"], run["results"]) == (1, 2, [])


@pytest.mark.parametrize(("typed", "offered"), [("-t de", "de10-nano"), ("--budget-on a", "anonymous")])
def test_shell_completion_offers_targets_and_choices(typed, offered):
    env = {"_DEVPROF_COMPLETE": "bash_complete", "COMP_WORDS": f"devprof estimate {typed}", "COMP_CWORD": "3"}
    assert CliRunner().invoke(cli, env=env, prog_name="devprof").stdout.strip() == f"plain,{offered}"


@pytest.mark.compiler
def test_the_report_leads_with_the_verdict_and_the_four_figures(here):
    lines = devprof(
        "flash-and-measure", "--example", "-t", here, env={"LC_ALL": "C", "PYTHONIOENCODING": "ascii", "COLUMNS": "120"}
    ).stdout.splitlines()
    wanted = ["FITS", "The", "announced", "Layers", "Largest", "What"]
    first_words = [line.split()[0] for line in lines if line and not line.startswith("   ")]
    assert [word for word in first_words if word in wanted] == wanted
    assert len(lines) <= 45 and "will try to allocate" in "".join(lines[:4])


def test_a_failure_is_told_once_and_hides_no_other_finding(capsys):
    other = Finding(code="other", message="The first pass ended so: No answer.")
    result = Result(run=Execution()).adding(other).failing(LinkLost("No answer.", "Check the cable."), "run")
    assert show(Run(results=(result,)), as_json=False) == 4
    report, complaint = capsys.readouterr()
    assert other.message in report and "Check the cable." not in report
    assert complaint == "Error: No answer.\nCheck the cable.\n"


def test_the_finding_of_a_failure_is_known_by_its_code_and_stays_in_the_json(capsys):
    failed = Result(run=Execution()).failing(LinkLost("No answer."), "run")
    reworded = replace(failed, findings=(replace(failed.findings[0], message="Other words."),))
    show(Run(results=(reworded,)), as_json=False)
    assert "Other words." not in capsys.readouterr().out
    show(Run(results=(reworded,)), as_json=True)
    assert "Other words." in capsys.readouterr().out


@pytest.mark.compiler
def test_a_terminal_gets_live_progress(here):
    near, far = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "flash-and-measure", "/bin/sleep", "-t", here, "--", "1"],
        stdout=far,
        stderr=far,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        os.close(far)
        shown = b""
        while b"Saved in" not in shown:
            shown += os.read(near, 4096)
    os.close(near)
    assert process.returncode == 0 and shown.count(b"running") > 1 and b"\x1b[32m" in shown


def test_the_manual_covers_the_api():
    assert [name for name in api.__all__ if name not in (DOCS / "python-api.md").read_text()] == []
