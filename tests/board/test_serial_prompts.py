"""What a console is waiting for, as told from its output."""

import gettext
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devprof.board.transport.serial.login_attempts import LoginAttempts
from devprof.board.transport.serial.prompts import (
    PromptKind,
    demands_new_password,
    obscured_prompt,
    read_prompt,
    shows_login_under_way,
)


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        (b"\r\nboard login: ", "LOGIN"),
        (b"password login: ", "LOGIN"),
        (b"board login: [   12.345678] usb 1-1: new device\r\n", "LOGIN"),
        (b"board login: ^\b \b", "LOGIN"),
        ("board 用户名\uff1a".encode("gbk"), "LOGIN"),
        ("Имя пользователя board: ".encode("koi8-r"), "LOGIN"),
        (b"Last login: ", "QUESTION"),
        (b"Your password expires on: ", "QUESTION"),
        ("パスワード\uff1a".encode("shift-jis"), "QUESTION"),
        ("密碼\uff1a ".encode("big5"), "QUESTION"),
        (b"Mot de passe\xa0: ", "QUESTION"),
        (b"pi\r\nPassword: ", "PASSWORD"),
        (b"[sudo] password for pi: ", "PASSWORD"),
        (b"\x1b[1;32mroot@board\x1b[0m:~# \x1b[6n", "SHELL"),
        (b"host1% ", "SHELL"),
        (b"\x1b[?2004hwhat now: ", "SHELL"),
        (b"Checking the disk 50%", "UNFINISHED"),
        (b"########", "UNFINISHED"),
        (b"\r\n=> ", "BOOTLOADER"),
        (b"Welcome\r\n", "NONE"),
    ],
)
def test_the_kind_of_a_prompt(output, kind):
    assert read_prompt(output).kind is PromptKind[kind]


@pytest.mark.parametrize(
    ("line", "under_way"),
    [
        ("board login: pi (automatic login)", True),
        ("board login: pi (automaattinen kirjautuminen)", True),
        ("board login: root (自动登录)", True),
        ("Last login: Tue Dec  1 10:00:00 on ttyS0", True),
        ("Ultimo login: Tue Dec  1 10:00:00 su ttyS0", True),
        ("board login: eth0: link up (full duplex)", False),
        ("board login: started (pid 12)", False),
    ],
)
def test_a_login_under_way_is_told_from_a_prompt_under_chatter(line, under_way):
    assert shows_login_under_way(line + "\n") == under_way
    assert obscured_prompt(line + "\n").kind is (PromptKind.NONE if under_way else PromptKind.LOGIN)


def translations(domain, message):
    found = set()
    for path in Path("/usr/share/locale").glob(f"*/LC_MESSAGES/{domain}.mo"):
        with path.open("rb") as file:
            found.add(gettext.GNUTranslations(file).gettext(message).replace("%s", "board"))
    assert len(found) > 20
    return found


@pytest.mark.parametrize(("domain", "message"), [("Linux-PAM", "Password: "), ("shadow", "%s's Password: ")])
def test_every_translated_password_prompt_is_a_question_and_no_demand(domain, message):
    for text in translations(domain, message):
        prompt = read_prompt(text.encode())
        assert prompt.kind in (PromptKind.PASSWORD, PromptKind.QUESTION), text
        assert not demands_new_password("", prompt, "board"), text


@pytest.mark.parametrize(("domain", "message"), [("Linux-PAM", "login:"), ("shadow", "\n%s login: ")])
def test_every_translated_login_prompt_gets_the_name(domain, message):
    for text in translations(domain, message):
        prompt = read_prompt(text.encode())
        assert prompt.kind in (PromptKind.LOGIN, PromptKind.QUESTION), text
        assert prompt.classify_echoing_question().kind is PromptKind.LOGIN, text


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("\nboard login: random: crng init done\n", "LOGIN"),
        ("root@board:~# tick\ntick\n", "SHELL"),
        ("Last login: Mon Jan 1\n", "NONE"),
        ("board login: root (automatic login)\n", "NONE"),
        ("# Welcome #\n", "NONE"),
    ],
)
def test_a_prompt_that_other_output_has_followed(text, kind):
    assert obscured_prompt(text).kind is PromptKind[kind]


@given(st.binary(max_size=200))
def test_any_output_can_be_read(output):
    assert read_prompt(output + b"\r\nboard login: ").kind is PromptKind.LOGIN
    assert "\n" not in read_prompt(output).line


def test_attempts_are_shared_by_connections_until_a_login_succeeds(tmp_path):
    first, second = LoginAttempts(str(tmp_path), "pi"), LoginAttempts(str(tmp_path), "pi")
    first.count("guess")
    assert not second.are_exhausted("guess")
    second.count("guess")
    assert first.are_exhausted("guess")
    assert not first.are_exhausted("corrected") and not LoginAttempts(str(tmp_path), "root").are_exhausted("guess")
    second.forget("guess")
    assert not first.are_exhausted("guess")
