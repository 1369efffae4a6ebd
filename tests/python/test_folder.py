"""Which files beside a script go to a board."""

import pytest
from support.wheels import write_files

from devprof.board.python import folder
from devprof.errors import InputError


def sent(root, passed_over=(), may_be_large=False):
    selection = folder.files_to_send(root, passed_over, may_be_large=may_be_large)
    return sorted(selection.files), " ".join(finding.message for finding in selection.findings)


def test_modules_and_data_go_and_clutter_stays(tmp_path):
    wanted = ["app.py", "data/labels.txt", "pkg/__init__.py", "runs/notes.txt"]
    clutter = [".git/HEAD", "pkg/__pycache__/a.pyc", "env/pyvenv.cfg", "env/lib/a.py", "requirements-dev.txt", "a.log"]
    write_files(tmp_path, dict.fromkeys([*wanted, *clutter, "runs/1/run.json", "runs/1/result.json", "deps.in"], ""))
    (tmp_path / "out").mkdir()
    assert sent(tmp_path, [tmp_path / "deps.in"]) == (sorted([*wanted, "out/.keep"]), "")


def test_secrets_stay_and_are_named(tmp_path):
    key = "-----BEGIN OPENSSH PRIVATE KEY-----"
    secrets = {".env": "", "conf/credentials.json": "", "deploy": key, "tls.key": ""}
    write_files(tmp_path, secrets | {"secrets.py": "", "ca.pem": "-----BEGIN CERTIFICATE-----", "tokens.txt": ""})
    (tmp_path / "settings").symlink_to(".env")
    files, message = sent(tmp_path)
    assert files == ["ca.pem", "secrets.py", "tokens.txt"]
    assert ".env, conf/credentials.json, deploy, settings, tls.key." in message


def test_links_are_followed_but_not_in_circles(tmp_path):
    write_files(tmp_path, {"app/a.py": "", "common/b.py": ""})
    for link, text in {"app/common": "../common", "common/back": "../app", "app/up": "..", "app/x": "x"}.items():
        (tmp_path / link).symlink_to(text)
    assert sent(tmp_path / "app")[0] == ["a.py", "common/b.py"]


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_FILES"])
def test_a_large_folder_is_refused_until_its_bulk_is_ignored(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(folder, limit, 2)
    write_files(tmp_path, dict.fromkeys(["app.py", "a/1.mp4", "a/2.mp4", "a/3.mp4", "b/raw/1", "b/raw/2", "b/c"], "x"))
    with pytest.raises(InputError, match=r"too large to send: .* at a/3\.mp4"):
        sent(tmp_path)
    files, message = sent(tmp_path, may_be_large=True)
    assert files == ["app.py"] and "too large" in message
    (tmp_path / ".devprofignore").write_text("# bulk\r\n*.mp4\r\n/b/raw/\r\n", encoding="utf-8-sig")
    assert sent(tmp_path) == (["app.py", "b/c"], "")


def test_of_the_home_folder_only_modules_go(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_files(tmp_path, dict.fromkeys(["app.py", "taxes.pdf", "work/other.py"], ""))
    files, message = sent(tmp_path)
    assert files == ["app.py"] and "Only the .py files" in message
