"""Logins on a console, against BusyBox's `login` and the host's, which is shadow's or util-linux's.

The cases run side by side, since they mostly wait.
"""

import contextlib
import shlex
import shutil
import socket
import time

import pytest
from support.boards import console
from support.cli import run_json, wait_until
from support.logins import AGETTY, PASSWORD, USER, login_board, pam_pause
from support.progress import RecordingProgress
from support.relay import Relay, connect
from support.side_by_side import Cases, side_by_side

from devprof.base.progress import Progress, Task
from devprof.board.session import open_session
from devprof.board.transport import open_shell
from devprof.errors import AccessError, BoardError
from devprof.target import load_target

pytestmark = [pytest.mark.board, pytest.mark.compiler]

CASES = Cases()
case, table = CASES.case, CASES.table
ONE_LOGIN = [f"success {USER}", "shell"]
FAILURE = f"failure {USER}"
# zsh shows its menu for new users to anyone but root.
NOT_ROOT = "unshare --map-user=1000"
BUSYBOX = "busybox login"


def spare_fish_its_first_start(home):
    """It would read every manual page, in a process that outlives the test."""
    for place in (".local/share", ".cache"):
        (home / place / "fish/generated_completions").mkdir(parents=True)


def type_by_hand(board, text, awaited):
    with socket.create_connection(("127.0.0.1", board.relay.port)) as line:
        line.sendall(text.encode())
        wait_until(lambda: awaited in board.relay.received, 20)


def lines_typed(board):
    """What each Enter has submitted."""
    lines = [line.rpartition("\x15")[2] for line in board.relay.sent.decode().split("\n")[:-1]]
    return [line for line in lines if line]


@table(
    {
        "plain": {},
        "without a getty": {"login": "login"},
        "BusyBox": {"login": BUSYBOX, "events": ["shell"]},
        "no password": {"blank": True},
        "no password and a slow profile": {"blank": True, "profile": "printf 'Your password is: '; sleep 6; echo"},
        "a slow PAM before the password": {"before_password": pam_pause(12)},
        "a slow PAM after the password": {"after_password": pam_pause(12)},
        "a shell that starts after connect_timeout": {"profile": "echo Welcome; sleep 17"},
        "a motd that pauses at a colon": {"profile": "printf 'Updates: '; sleep 3; echo none"},
        "a motd that names a password": {"profile": "stty -echo; echo 'Password: none'; sleep 3; stty echo"},
        "a profile that waits for Enter": {"profile": "echo Press Enter; read -r _"},
        "a profile that asks for the size": {"profile": r"printf '\033[999;999H\033[6n'; bash -c 'read -s -d R'"},
        "a prompt of words alone": {"profile": "PS1='ready '"},
        "a prompt that ends in a colon": {"profile": "PS1='pi@board:~: '"},
        "a prompt like a question": {"profile": "PS1='command: '", "names": 2},
        "a shell that does not echo": {"profile": "stty -echo"},
        "German": {"language": "de_DE", "asks": b"Passwort:"},
        "French": {"language": "fr_FR", "asks": b"Mot de passe"},
        "Chinese": {"language": "zh_CN", "asks": "密码\uff1a".encode()},
        "Chinese in GBK": {"language": "zh_CN", "charset": "GBK", "asks": "密码\uff1a".encode("gbk")},
        "Japanese in EUC-JP": {"language": "ja_JP", "charset": "EUC-JP", "asks": "パスワード".encode("euc-jp")},
        "Russian in KOI8-R": {"language": "ru_RU", "charset": "KOI8-R", "asks": "Пароль:".encode("koi8-r")},
        "Finnish": {"language": "fi_FI", "asks": b"Salasana:"},
        "a Chinese login prompt in GBK": {"login": "login", "language": "zh_CN", "charset": "GBK"},
        "a Russian login prompt": {"login": "login", "language": "ru_RU"},
        "a login prompt of which no word is known": {"login": "login", "language": "fi_FI"},
    }
)
def one_login(folder, events=ONE_LOGIN, asks=b"", names=1, **options):
    with login_board(folder, **options) as board:
        assert board.log_in() == USER
        board.await_login_prompt()
        assert board.events == events
        assert board.relay.received.partition(USER.encode())[2].lstrip().startswith(asks)
        assert b"\x03" not in board.relay.sent and PASSWORD.encode() not in board.relay.received
        assert lines_typed(board).count(USER) == names
        assert lines_typed(board).count(PASSWORD) == (0 if options.get("blank") else 1)


@table(
    {
        "announced": {"login": f"{AGETTY} --autologin {USER}", "seen": True},
        "begun before devprof came": {"login": f"login -f {USER}", "seen": False},
    }
)
def a_slow_automatic_login(folder, login, seen):
    login = f"sh -c 'read -r _; exec {login}'" if seen else login
    with login_board(folder, login=login, at_prompt=False, profile="sleep 10") as board:
        assert board.log_in(settings="connect_timeout = 5" if seen else "") == USER
        assert board.events == ["shell"]
        assert b"\x03" not in board.relay.sent and b"exit" not in board.relay.sent


@table({"English": {}, "Russian": {"language": "ru_RU"}, "BusyBox": {"login": BUSYBOX}})
def a_wrong_password_is_typed_twice_at_most(folder, **options):
    with login_board(folder, **options) as board:
        with pytest.raises(AccessError, match="wrong user or password"):
            board.log_in("wrong")
        with pytest.raises(AccessError, match="could lock the account"):
            board.log_in("wrong")
        assert lines_typed(board) == [USER, "wrong"] * 2
        assert board.log_in() == USER


@case
def a_refusal_of_which_no_word_is_known(folder):
    with login_board(folder, language="fi_FI") as board:
        with pytest.raises(AccessError, match="wrong user or password"):
            board.log_in("wrong")
        # shadow's prompt is in Finnish too. util-linux's may be in English, and then gets the usual second try.
        next_prompt = board.relay.received.partition(b"Salasana:")[2].partition(b":")[0]
        assert board.events == [FAILURE] * (2 if next_prompt.endswith(b"login") else 1)
        assert board.log_in() == USER


@case
def nothing_is_typed_in_the_pause_after_a_refusal(folder):
    """With this control for pam_faillock, util-linux's `login` sleeps and exits where shadow's asks again."""
    with login_board(folder, on_failure="[default=die]") as board:
        with pytest.raises(AccessError, match="The board said: 'Login incorrect'"):
            board.log_in("wrong")
        assert set(board.relay.sent.decode().partition("wrong")[2].split()) <= {USER, "wrong", "\x15"}


@case
def a_getty_that_answers_each_enter_late(folder):
    getty = "sleep 4; while printf 'board login: '; read -r name; do [ $name ] && exec login $name; sleep 0.4; done"
    with login_board(folder, login=f"sh -c {shlex.quote(getty)}", at_prompt=False) as board:
        assert board.log_in() == USER
        assert board.events == ONE_LOGIN and lines_typed(board)[:2] == [USER, PASSWORD]


@case
def a_missing_password_costs_one_failure(folder):
    with login_board(folder) as board:
        with pytest.raises(AccessError, match="without a password"):
            board.log_in(None)
        assert board.events == [FAILURE]


@case
def a_farm_with_retries_and_two_names_for_one_board(folder):
    with login_board(folder) as board:
        board.target('power_cycle = ["true"]', "one")
        board.target('power_cycle = ["true"]', "two")
        jobs = "".join(f'[[job]]\nname = "{name}"\non_board = "/bin/true"\n' for name in "ab")
        (folder / "plan.toml").write_text(f'targets = ["one.toml", "two.toml"]\nretries = 3\n{jobs}')
        arguments = [folder / "plan.toml", "--out", folder / "out"]
        run = run_json("farm", *arguments, env={"DEVPROF_PASSWORD": "wrong"}, code=2)
        assert [result["status"] for result in run["results"]] == ["unreachable"] * 4
        assert board.events == [FAILURE] * 2


@case
def reconnecting_after_a_power_cycle(folder):
    with login_board(folder) as board:
        target = load_target(str(board.target('power_cycle = ["true"]')))
        stubborn = RecordingProgress(*["wrong"] * 3)
        with pytest.raises(AccessError), open_session(target, Task("test", stubborn), power_cycle=True):
            pass
        assert board.events == [FAILURE] * 2


@table({"right": {"password": PASSWORD}, "wrong": {"password": "wrong"}})
def a_password_prompt_that_someone_left(folder, password):
    with login_board(folder) as board:
        type_by_hand(board, USER + "\n", b"Password:")
        if password == PASSWORD:
            assert board.log_in() == USER
            assert board.events == [FAILURE, *ONE_LOGIN]
        else:
            with pytest.raises(AccessError):
                board.log_in(password)
            assert board.events == [FAILURE] * 2


@case
def a_locked_account_gets_no_password(folder):
    with login_board(folder) as board:
        for password in ("wrong", None):
            with pytest.raises(AccessError, match=r"refused|without a password"):
                board.log_in(password)
        with pytest.raises(AccessError, match="account is locked"):
            board.log_in()
        assert board.events == [FAILURE] * 3 and PASSWORD not in lines_typed(board)


@case
def a_login_that_outlasts_the_wait_is_taken_up_again(folder):
    with login_board(folder, profile=f"until [ -e {folder}/go ]; do sleep 0.2; done") as board:
        for _ in range(2):
            with pytest.raises(BoardError, match="no shell in 5 s"):
                board.log_in(settings="connect_timeout = 5\n[serial]\nboot_timeout = 1")
        (folder / "go").touch()
        assert board.log_in() == USER
        board.await_login_prompt()
        assert board.events == ONE_LOGIN and b"\x03" not in board.relay.sent


@case
def a_user_who_is_slower_than_login(folder):
    class Slow(Progress):
        def ask_password(self, prompt):
            wait_until(lambda: b"login:" in board.relay.received.partition(b"timed out")[2], 30)
            (folder / "etc/login.defs").write_text(settings)
            return PASSWORD

    login = "sh -c '[ -e woken ] || read -r _; touch woken; exec login'"
    with login_board(folder, login=login, at_prompt=False) as board:
        settings = (folder / "etc/login.defs").read_text()
        (folder / "etc/login.defs").write_text(settings.replace("TIMEOUT 60", "TIMEOUT 8"))
        assert board.log_in(None, progress=Slow()) == USER
        assert PASSWORD.encode() not in board.relay.received


@table(
    {
        "English": {},
        "German": {"language": "de_DE"},
        "Chinese in GBK": {"language": "zh_CN", "charset": "GBK"},
        "Finnish": {"language": "fi_FI"},
        "of a blank password": {"blank": True},
        "of a blank password, in French": {"blank": True, "language": "fr_FR"},
        "of a blank password, in Hebrew": {"blank": True, "language": "he_IL"},
    }
)
def a_forced_change(folder, **options):
    with login_board(folder, expired=True, **options) as board:
        accounts = (folder / "etc/shadow").read_text()
        with pytest.raises(AccessError, match=r"has expired.* be changed"):
            board.log_in()
        assert board.events == [f"success {USER}"]
        assert lines_typed(board).count(PASSWORD) <= 1
        assert (b"password:" in board.relay.received) == ("language" not in options)
        assert (folder / "etc/shadow").read_text() == accounts
        board.await_login_prompt()


@case
def a_forced_change_after_an_automatic_login(folder):
    login = f"sh -c 'read -r _; exec {AGETTY} --autologin {USER}'"
    with login_board(folder, login=login, at_prompt=False, expired=True, language="fi_FI") as board:
        with pytest.raises(AccessError, match=r"has expired.* be changed"):
            board.log_in()
        assert lines_typed(board) == [] and board.relay.received.count(f"login: {USER} (".encode()) == 1


@case
def a_closed_account_is_named(folder):
    with login_board(folder, shell="/usr/sbin/nologin") as board, pytest.raises(AccessError, match="not available"):
        board.log_in()


@case
def a_login_that_starts_no_shell_is_not_repeated(folder):
    with login_board(folder, profile="trap exit INT; while printf 'menu> '; do read -r _; done") as board:
        with pytest.raises(BoardError, match="no shell"):
            board.log_in(settings="connect_timeout = 60")
        assert board.events == ONE_LOGIN


@case
def a_second_factor_is_named(folder):
    with login_board(folder, profile="stty -echo; printf 'Verification code: '; read -r _") as board:
        with pytest.raises(AccessError, match="asks for more: 'Verification code:'"):
            board.log_in()
        assert lines_typed(board)[:2] == [USER, PASSWORD] and lines_typed(board).count(PASSWORD) == 1


@table({name: {"shell": name} for name in ("zsh", "tcsh", "fish", "bash")})
def a_login_shell(folder, shell):
    (wrapper := folder / "shell").write_text(f"#!/bin/sh\nexec {NOT_ROOT} {shell} -l\n")
    wrapper.chmod(0o700)
    with login_board(folder, shell=wrapper) as board:
        spare_fish_its_first_start(folder / "home")
        assert board.log_in() == USER
        board.await_login_prompt()
        assert board.events[0] == f"success {USER}" and lines_typed(board).count(USER) == 1
        assert (b"Type one of the keys" in board.relay.received) == (shell == "zsh")
        assert not (folder / "home/.zshrc").exists()


@table(
    {
        "zsh": {"command": ["zsh", "-f"]},
        "zsh at its menu for new users": {"command": [*NOT_ROOT.split(), shutil.which("zsh")]},
        "tcsh": {"command": ["tcsh", "-f"]},
        "fish": {"command": ["fish"]},
        "a prompt like a question": {"command": ["dash", "-i"], "PS1": "command: "},
        "no prompt": {"command": ["dash", "-i"], "PS1": ""},
        "a program in the foreground": {"command": ["dash", "-i"], "PS1": "# ", "first": b"sleep 99\n"},
        "an open quote": {"command": ["dash", "-i"], "first": b"echo 'a\n"},
        "chatter": {
            "command": ["dash", "-i"],
            "PS1": "root@board:~# ",
            "first": b"(for n in $(/bin/seq 200); do echo tick; /bin/sleep 0.1; done) &\n",
            "sends_agent": False,
        },
    }
)
def an_open_shell(folder, command, first=b"", sends_agent=True, **env):
    spare_fish_its_first_start(folder)
    with console(command, folder, **env) as board, Relay(board) as relay:
        with socket.create_connection(("127.0.0.1", relay.port)) as line:
            line.sendall(first)
            time.sleep(0.2)
        if sends_agent:
            with connect(relay, folder) as session:
                assert session.agent.digests({f"{folder}/none": 0}) == {f"{folder}/none": None}
        else:
            open_shell(load_target(relay.url), Task("test")).close()
        with socket.create_connection(("127.0.0.1", relay.port)) as line:
            line.sendall(b" echo free >state\n")
            wait_until(lambda: (folder / "state").exists() and (folder / "state").read_text() == "free\n", 20)


@case
def a_shell_that_may_not_start_sh(folder):
    with console(["bash", "--norc", "--restricted", "-i"], folder) as board, Relay(board) as relay:
        (folder / "t.toml").write_text(f'url = "{relay.url}"\nconnect_timeout = 3')
        with (
            pytest.raises(BoardError, match=r"cannot start /bin/sh: .*restricted"),
            contextlib.closing(open_shell(load_target(str(folder / "t.toml")), Task("test"))),
        ):
            pass


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    with side_by_side(CASES, request, tmp_path_factory) as futures:
        yield futures


@pytest.mark.parametrize("case", CASES)
def test_console(outcomes, case):
    outcomes[case].result()
