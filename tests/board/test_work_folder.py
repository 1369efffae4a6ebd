"""What a program finds on the board: its own files and links, its interpreter, and the user's opt-outs."""

import os
import subprocess
from pathlib import Path

import pytest
from support.boards import send
from support.cli import COMMAND

from devprof import api
from devprof.base.progress import Task
from devprof.board.agent.transfer import HostFile
from devprof.board.deploy import deploy
from devprof.board.interpreter import check_interpreter
from devprof.board.session import open_session
from devprof.errors import InputError
from devprof.target import load_target

pytestmark = pytest.mark.compiler


@pytest.fixture
def session(here):
    with open_session(load_target(here), Task("test")) as opened:
        yield opened


def visible(session):
    """Returns every file and link in the work folder but devprof's own."""
    command = ["find", ".", "!", "-type", "d", "!", "-path", "./spare/*", "!", "-name", "agent-*", "-printf", "%P\\n"]
    return set(subprocess.check_output(command, cwd=session.folder, text=True).splitlines())


def measure(program, target, **options):
    (result,) = api.flash_and_measure(api.make_request(program, **options), [target]).results
    return result


def script(folder, text):
    (folder / "job.sh").write_text(text)
    return folder / "job.sh"


class TestEarlierJobs:
    def test_their_libraries_are_out_of_sight_and_not_sent_again(self, session):
        first = {"bin/a": b"first", "lib/libc.so.6": b"carried"}
        send(session, first)
        send(session, {"bin/b": b"second"})
        assert visible(session) == {"bin/b"}
        assert send(session, first).files_sent == 0
        assert visible(session) == set(first) and Path(session.folder, "lib/libc.so.6").read_bytes() == b"carried"

    def test_a_spare_of_the_same_name_and_size_is_not_taken_for_the_right_one(self, session):
        for files in ({"lib/a": b"old"}, {}, {"lib/a": b"new"}):
            send(session, files)
        assert Path(session.folder, "lib/a").read_bytes() == b"new"

    @pytest.mark.parametrize("folder", ["run", "lib"])
    def test_a_file_and_a_folder_take_each_others_place(self, session, folder):
        for path in (f"{folder}/x", f"{folder}/x/y", f"{folder}/x"):
            send(session, {path: b"data"})
            assert visible(session) == {path}

    def test_what_they_wrote_goes_however_deep_and_no_link_is_followed(self, session, tmp_path):
        (kept := tmp_path / "users/file").parent.mkdir()
        kept.write_text("the user's")
        (deep := Path(session.folder, "run", *"d" * 40)).mkdir(parents=True)
        (deep / "link").symlink_to(kept.parent)
        Path(session.folder, "run/data").symlink_to(kept.parent)
        Path(session.folder, "beside").write_text("left")
        send(session, {"run/data/file": b"the job's"})
        assert visible(session) == {"run/data/file"} and kept.read_text() == "the user's"

    def test_what_they_made_read_only_goes_too(self, tmp_path, here):
        as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
        job = script(tmp_path, '#!/bin/sh\n[ "$(ls)" = job.sh ] && mkdir -p a/b/c && chmod 0 a/b && chmod 500 a .')
        for _ in range(2):
            command = [*as_user, *COMMAND, "flash-and-measure", job, "--file", job, "-t", here]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr


class TestLinks:
    def test_a_library_with_two_links_is_sent_once(self, tmp_path, here):
        (lib := tmp_path / "lib").mkdir()
        (lib / "liba.so.1.0").write_bytes(os.urandom(1 << 20))
        (lib / "liba.so.1").symlink_to("liba.so.1.0")
        (lib / "liba.so").symlink_to("liba.so.1")
        job = script(tmp_path, '#!/bin/sh\n[ "$(readlink lib/liba.so)" = liba.so.1 -a -s lib/liba.so ]')
        first, again = (measure(job, here, files=[lib]) for _ in range(2))
        assert (first.status, again.status, again.transfer.bytes_sent) == ("ok", "ok", 0)
        assert 1 << 20 < first.transfer.bytes_sent < 1.3 * (1 << 20)

    def test_a_file_system_without_links_gets_copies(self, session, tmp_path, monkeypatch):
        monkeypatch.setattr(session.agent, "supports_symlinks", lambda folder: False)
        files = dict.fromkeys(["run/v2/a", "run/v2/b"], HostFile.of(script(tmp_path, "data")))
        links = {"run/v2/b": "a", "run/now": "v2", "run/v2/self": ".", "run/gone": "none"}
        deploy(session, files, links)
        assert visible(session) == {"run/v2/a", "run/v2/b", "run/now/a", "run/now/b"}
        assert deploy(session, files, links).files_sent == 0

    def test_a_link_gives_way_to_devprofs_own_files(self, session, tmp_path):
        (tmp_path / "other").write_text("other")
        data, other = HostFile.of(script(tmp_path, "data")), HostFile.of(tmp_path / "other")
        files = {"run/input": other, "run/alias": data, "run/dumps/keep": data}
        deploy(session, files, {"run/alias": "input", "run/dumps": str(tmp_path)})
        assert Path(session.folder, "run/alias").read_text() == "data" and not (tmp_path / "keep").exists()


class TestInterpreters:
    @pytest.mark.parametrize(
        ("line", "path", "words"),
        [
            ("#!/opt/none/python3 -u", None, "interpreter /opt/none/python3,"),
            ("#! /usr/bin/env python9", None, "interpreter python9, which the board does not have in its PATH"),
            ("#!/usr/bin/env -S A=b python9 -u", None, "interpreter python9,"),
            ("#!/usr/bin/env sh -e", None, "interpreter sh -e,"),
            ("#!/usr/bin/env sh", "/opt/none", "interpreter sh,"),
            ("#!tools/none", None, "interpreter tools/none,"),
            ("#!/bin/sh\r", None, "Windows line ends, so Linux does not find its interpreter /bin/sh"),
            ("#!/usr/bin/env sh\r", None, "Windows line ends"),
            ("#!", None, "names no interpreter"),
        ],
    )
    def test_one_that_is_missing_is_named(self, session, line, path, words):
        with pytest.raises(InputError, match=words):
            check_interpreter(session, "job", f"{line}\nexit\n".encode(), ["run/tools/python9"], path)

    @pytest.mark.parametrize("line", ["#!/usr/bin/env mine", "#!tools/mine", "#!/usr/bin/env -S -u X mine"])
    def test_one_that_is_sent_along_will_do(self, tmp_path, here, line):
        (tmp_path / "tools").mkdir()
        (tmp_path / "tools/mine").symlink_to("/bin/sh")
        job = script(tmp_path, f"{line}\nexit 0")
        assert measure(job, here, files=[tmp_path / "tools"], env={"PATH": "/bin:tools"}).status == "ok"

    @pytest.mark.parametrize("line", ["#!/opt/none/python3\n", "#!/opt/none/python3\r\n"])
    @pytest.mark.parametrize("installed", [False, True])
    def test_the_job_ends_as_bad_input(self, tmp_path, here, line, installed):
        job = script(tmp_path, line)
        error = (measure(None, here, on_board=str(job)) if installed else measure(job, here)).error
        assert error.exit_code == 2 and "/opt/none/python3" in error.message


def test_opt_outs_reach_every_run_unless_the_user_overrides_them(tmp_path, here, monkeypatch):
    for name in ("ORT_DISABLE_TELEMETRY", "DO_NOT_TRACK", "OTHER"):
        monkeypatch.setenv(name, "1")
    job = script(tmp_path, f'#!/bin/sh\necho "$ORT_DISABLE_TELEMETRY$DO_NOT_TRACK$OTHER" >>{tmp_path}/seen; exit 1')
    measure(job, here, rerun=True, env={"DO_NOT_TRACK": "y"})
    assert (tmp_path / "seen").read_text() == "1y\n1y\n"
