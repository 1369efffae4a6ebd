import shlex
import sys
import tomllib
from pathlib import Path

from devprof.base.folders import install_command


def test_the_command_for_an_extra_names_this_environment_and_this_clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python, *_, editable, requirement = shlex.split(install_command("onnx"))
    project = tomllib.loads(Path(requirement.removesuffix("[onnx]"), "pyproject.toml").read_text())["project"]
    assert (python, editable) == (sys.executable, "-e") and "onnx" in project["optional-dependencies"]
