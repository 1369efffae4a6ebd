"""The wheels that pip fetches for a target that is unlike this machine."""

import importlib.util

import pytest
from support.wheels import index, isolate_pip, make_wheel, write_files

from devprof.base.progress import Task
from devprof.build import wheels
from devprof.build.requirements import identity, local_files
from devprof.errors import InputError

BOARD = wheels.Interpreter((3, 9, 2), "", importlib.util.MAGIC_NUMBER.hex(), "armv7l", glibc_minor=31)
LOCAL = "--no-index\n--find-links wheels\n"


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    isolate_pip(monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def fetch_for(text, python=BOARD):
        (tmp_path / "r.txt").write_text(text)
        return wheels.site_packages(tmp_path / "r.txt", python, Task("board"), None)

    return fetch_for


def test_platform_tags_follow_the_c_library():
    tags = BOARD._replace(glibc_minor=18).platforms
    assert tags[:3] == ["manylinux_2_18_armv7l", "manylinux_2_17_armv7l", "manylinux2014_armv7l"]
    assert BOARD._replace(glibc_minor=None, has_musl=True).platforms[0] == "musllinux_1_2_armv7l"
    assert BOARD._replace(glibc_minor=None).platforms == ["any"]


@pytest.mark.slow
def test_tags_markers_and_versions_are_the_targets(fetch, tmp_path, monkeypatch):
    folder, needs = tmp_path / "wheels", 'Requires-Dist: old; python_version < "3.10"\nRequires-Python: <3.10\n'
    for version, tag in enumerate(["39-manylinux_2_28_armv7l", "39-manylinux_2_34_armv7l", "39-manylinux1_x86_64"]):
        files = {f"native-{version}.data/platlib/native.py": tag, f"native-{version}.data/scripts/tool": ""}
        make_wheel(folder, "native", files, tag=f"cp39-cp{tag}", version=str(version), metadata=needs)
    make_wheel(folder, "old", {"old.py": ""})
    text = LOCAL + 'native; platform_machine == "armv7l"\ndesktop; platform_machine == "x86_64"\n'
    installed = fetch(text)
    assert (installed / "native.py").read_text() == "39-manylinux_2_28_armv7l"
    assert sorted(path.name for path in installed.iterdir()) == [
        *("__pycache__", "native-0.dist-info", "native.py", "old-1.0.dist-info", "old.py")
    ]
    with monkeypatch.context() as patch:
        patch.setattr(wheels, "run_tool", None)
        assert fetch(text) == installed
    make_wheel(folder, "old", {"old.py": "rebuilt = True"})
    assert (fetch(text) / "old.py").read_text() == "rebuilt = True"


@pytest.mark.slow
def test_a_package_without_a_wheel_is_named(fetch, tmp_path):
    make_wheel(tmp_path / "wheels", "app", {}, metadata="Requires-Dist: native\n")
    make_wheel(tmp_path / "wheels", "native", {}, tag="cp39-cp39-manylinux1_x86_64")
    with pytest.raises(InputError, match=r"no wheel of native for Python 3\.9 on armv7l with glibc 2\.31"):
        fetch(LOCAL + "app\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["a @ http://hunter2@{}/hunter2/a-1-py3-none-any.whl?t=hunter2", "-i -x http://me:hunter2@{} --y"]
)
def test_no_error_quotes_a_password(fetch, tmp_path, line):
    with index(tmp_path, "me:other") as address, pytest.raises(InputError, match="pip cannot fetch") as raised:
        fetch(f"--no-index\n{line.format(address)}\n")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("line", ["-e .", ".", "./lib[gpu]", "a @ git+ssh://me:hunter2@127.0.0.1/a", "--no-binary a"])
def test_source_code_is_refused_before_pip_can_run_it(tmp_path, line):
    write_files(tmp_path, {"r.txt": "-r more/b.txt", "more/b.txt": f"-r ../r.txt\n{line}  # why", "lib/setup.py": ""})
    with pytest.raises(InputError, match=r"^Line 2 of \S+more/b.txt asks for source code, and only wheels"):
        local_files(tmp_path / "r.txt")


def test_a_files_identity_follows_its_variables_and_has_no_login(tmp_path, monkeypatch):
    write_files(tmp_path, {"r.txt": "-i http://me:${LOGIN}@127.0.0.1/simple?key=hunter2\n\na==${RELEASE}  # why"})
    monkeypatch.setenv("LOGIN", "hunter2")
    monkeypatch.setenv("RELEASE", "2.0")
    assert identity(tmp_path / "r.txt") == ["-i http://127.0.0.1/simple", "a==2.0"]
