"""The logic of an SSH login, with no server."""

import secrets
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.progress import RecordingProgress

from devprof.base.progress import Task
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.ssh.auth_prompts import PromptResponder
from devprof.board.transport.ssh.config import Endpoint, default_settings, parse_dump
from devprof.board.transport.ssh.remote import quote_for_any_shell
from devprof.board.transport.ssh.route import jump_urls
from devprof.board.transport.ssh.supported_options import unsupported_options
from devprof.errors import AccessError
from devprof.target import Address, parse_address

BOARD = Address("ssh", "board", 2200, "me")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"asettingofnextyear": ["yes"]}, ["asettingofnextyear"]),
        ({"batchmode": ["yes"], "loglevel": ["QUIET"]}, ["batchmode"]),
        ({"identityfile": ["~/key"], "sendenv": ["LANG", "LC_*"]}, []),
        ({"identityfile": ["~/%h"], "sendenv": ["LANG", "TOKEN"]}, ["identityfile", "sendenv"]),
    ],
)
def test_what_differs_from_sshs_defaults_and_is_not_listed_goes_to_ssh(home, changes, expected):
    (home / ".ssh/config").touch()
    ssh = shutil.which("ssh")
    assert unsupported_options(Endpoint(BOARD, default_settings(ssh) | changes, ssh)) == expected


def test_warnings_are_not_settings():
    dump = '/etc/ssh/ssh_config line 3: Unsupported option "x"\nWarning: y\nuser me\nsendenv A\nsendenv B\n'
    assert parse_dump(dump) == {"user": ["me"], "sendenv": ["A", "B"]}


def test_each_form_of_a_jump():
    listed = "[10.0.0.1],a@b@[fe80::1%%eth0]:23,ssh://u@gate:24,%r@%n-gate:%p"
    jumps = map(parse_address, jump_urls(Endpoint(BOARD, {"proxyjump": [listed]})))
    assert [(jump.user, jump.host, jump.port) for jump in jumps] == [
        (None, "10.0.0.1", None),
        ("a@b", "fe80::1%eth0", 23),
        ("u", "gate", 24),
        ("me", "board-gate", 2200),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("shell", [["sh"], ["zsh", "-f"], ["tcsh", "-f"], ["fish", "-N"]], ids=lambda shell: shell[0])
@settings(max_examples=8)
@given(st.lists(st.text("'\"\\!$`^%#~*?;&|(){}[] \tax", min_size=1), min_size=10, max_size=20))
def test_a_quoted_line_reaches_a_program_unchanged(shell, lines):
    command = " ".join(["/usr/bin/printf", *map(quote_for_any_shell, ["%s\\n", *lines])])
    assert subprocess.check_output([*shell, "-c", command], text=True).splitlines() == lines


def answers_to(prompts, *typed):
    task = Task("board", RecordingProgress(*typed))
    with PromptResponder(
        secrets.token_hex(4), "", PasswordSource(task, "DEVPROF_PASSWORD", "sesame"), task, objection=lambda: None
    ) as responder:
        return [responder.answer(prompt) for prompt in prompts]


@pytest.mark.parametrize("prompt", ["Password: ", "(me@board) パスワード:", "Mot de passe : ", "me@token's password: "])
def test_the_first_prompt_gets_the_password(prompt):
    assert answers_to([prompt]) == ["sesame"]


def test_a_code_never_gets_the_password():
    assert answers_to(["Verification code: ", "Password: ", "Code: "], "1", "2") == ["1", "sesame", "2"]


@pytest.mark.parametrize(
    ("prompts", "words"),
    [
        (["Пароль: ", "Пароль: "], "wrong user or password"),
        (["(me@board) Password: ", "me@board's password: "], "wrong user or password"),
        (["New password: "], "must be changed"),
        (["Password: ", "(current) UNIX password: "], "must be changed"),
        (["me@board's password: ", "Enter me@board's old password: "], "must be changed"),
        (["Password: ", "sesame?"], r'asks "\.\.\.\?", for a password change or a second factor'),
    ],
)
def test_the_password_is_never_sent_twice(prompts, words):
    with pytest.raises(AccessError, match=words):
        answers_to(prompts)
