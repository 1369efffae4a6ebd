"""A command that a report suggests runs as it stands."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.cli import COMMAND, devprof

import devprof as package
from devprof import api
from devprof.model import Code, EngineUse, Finding, LoadedModel, Result
from devprof.runs.suggestions import with_commands

TUNABLE = Result(engine=EngineUse(name="litert", version="2"))


def suggested(report):
    """Returns the commands of a report, each with the lines that continue it."""
    return re.findall(r"(?m)^ +(devprof (?:shrink|report) (?:.*\\\n)*.*)$", report)


def pasted(command, folder):
    script = f'devprof() {{ {shlex.join(map(str, COMMAND))} "$@"; }}\n{command}'
    return subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True, text=True)


def copy_of_example(folder):
    return shutil.copytree(api.EXAMPLE, folder / "Ann's $nets" / api.EXAMPLE.name)


@pytest.mark.compiler
def test_the_commands_that_show_the_rest_run_in_another_folder(here, tmp_path):
    report = devprof("flash-and-measure", "/bin/true", "-t", here, "--out", "it's a run", cwd=tmp_path).stdout
    (tmp_path / "elsewhere").mkdir()
    as_text, as_page = (pasted(command, tmp_path / "elsewhere") for command in suggested(report))
    assert "the ledger" in as_text.stdout and as_page.returncode == 0 and (tmp_path / "elsewhere/report.html").exists()


@pytest.mark.matrix
@pytest.mark.compiler
def test_the_suggested_shrink_runs_in_another_folder(here, tmp_path):
    project = copy_of_example(tmp_path)
    (command,) = suggested(devprof("estimate", project.name, "-t", here, "--threads", "1", cwd=project.parent).stdout)
    done = pasted(command, tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("SHRUNK  tinynet on here, 1 thread"), done


def test_a_profile_has_no_address_so_its_project_is_shrunk_on_a_virtual_board(tmp_path):
    project = copy_of_example(tmp_path)
    example, result = api.estimate([api.EXAMPLE, project], "de10-nano", budget="1MiB").results
    assert example.shrink_command.startswith("devprof shrink --example -t armv7-neon ")
    assert shlex.split(result.shrink_command)[1:] == [
        "shrink",
        str(project),
        "-t",
        "armv7-neon",
        "--out",
        "tinynet-shrunk",
    ]


def test_a_model_keeps_the_options_that_shrink_takes_and_a_target_file_is_given_by_its_path(here, tmp_path):
    (model := tmp_path / "net.tflite").touch()
    request = api.make_request(model, shapes={"x": "1x3"}, settings={"a": "b"}, duration=5, budget="1MiB")
    command = with_commands(TUNABLE, request, api.load_target(here)).shrink_command
    assert command == f"devprof shrink {model} -t {here} --shape x=1x3 --set a=b --out net-shrunk"


def test_a_program_keeps_its_arguments_and_only_the_names_of_its_variables(tmp_path):
    (tmp_path / "app.py").touch()
    (tmp_path / "net.onnx").touch()
    request = api.make_request("app.py", arguments=["net.onnx", "a b"], env={"TOKEN": "hunter2"}, folder=tmp_path)
    result = Result(
        findings=(Finding.of(Code.DEEP_SUGGESTED, ""),),
        models=(LoadedModel(path="/work/run/net.onnx", engine="onnxruntime", bytes=1),),
    )
    result = with_commands(result, request, api.load_target("ssh://root@board"))
    assert shlex.split(result.findings[0].command)[2:] == [
        *(f"{tmp_path}/app.py", "-t", "ssh://root@board", "--env", "TOKEN", "--deep"),
        *("--", f"{tmp_path}/net.onnx", "a b"),
    ]
    assert result.models[0].shrink_command == f"devprof shrink {tmp_path}/net.onnx -t ssh://root@board --out net-shrunk"


def test_no_message_has_a_command_with_a_word_to_fill_in():
    placeholder = re.compile(r'".*devprof [a-z-]+ [^"]*\b(PROJECT|MODEL|PROGRAM|SCRIPT|DIR|TARGET|RUN|SECONDS)\b')
    sources = Path(package.__file__).parent.rglob("*.py")
    assert [line for path in sources for line in path.read_text().splitlines() if placeholder.search(line)] == []
