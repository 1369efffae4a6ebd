"""Tells from a console's output what it is waiting for.

Words are only a shortcut. A question in unknown words is a `QUESTION`, and its behaviour then shows what it is:
a login prompt stands and echoes, and a password prompt does not echo.
"""

import contextlib
import enum
import re
from typing import NamedTuple

from devprof.base.text import strip_escapes
from devprof.board.transport.password import MUST_CHANGE_WORDS

KERNEL_MESSAGE = re.compile(r"(?:<\d>)?\[ *\d+\.\d{3,}\](?:\[ *[TC]\d+\])? [^\n]*\n")

_LEGACY_ENCODINGS = ("cp1252", "iso8859-2", "koi8-r", "cp1251", "euc-jp", "shift-jis", "gbk", "big5", "euc-kr")
_COLON = r"[:\uff1a\u17d6]\s*$"  # also the full-width one, and Khmer's
_LOGIN_WORDS = (
    "login|username|logind|logg inn|inloggning|anmeldung|benutzername|gebruikersnaam|brukarnamn|identifiant|"
    "utilisateur|usuario|usuário|usuari|nombre|accesso|autentificare|bejelentkezés|giriş|prijava|đăng nhập|"
    "логин|имя пользователя|вход|учетная запись|користувач|ログイン|ユーザー名|登录|登入|用户名|使用者名稱|로그인"
)
_LOGIN = re.compile(rf"(?i)(?<!last )(?<!failed )\b({_LOGIN_WORDS})\s?{_COLON}|^Имя пользователя \S+{_COLON}")
_PASSWORD = re.compile(r"(?i)^\s*(\S+ ){0,2}password( for \S+)?\s?[:>?]\s*$")
_QUESTION = re.compile(rf"{_COLON}|\w\?\s*$")
_BOOTLOADER = re.compile(r"(=>|[\w-]*U-?Boot[\w -]*[>#]|grub( rescue)?>|Zynq(MP)?>|SOCFPGA\w* #|barebox@.*:/|Shell>) ?")
_BOOT_COMPLAINT = re.compile(r"Unknown command '[^\n]*try 'help'")
# What is left on the line when a key has been typed to see if it echoes, and erased again.
_ERASED = re.compile(r"\^?\x08 \x08|\x08|\x07")
_ZSH_MENU = "Type one of the keys in parentheses"
# Neither a bar of "####" nor "50%" is a prompt.
_SHELL = re.compile(r"((?<!#)#|[$>\u00bb\u2192\u276f\u279c]|(?<!\d)%)\s*$|\w% $")
_PASTE_ON, _PASTE_OFF = b"\x1b[?2004h", b"\x1b[?2004l"
# agetty translates the words in "board login: pi (automatic login)", but not the prompt.
_AUTOMATIC_LOGIN = re.compile(r"(?m)automatic login|login: [\w.-]+ \([^\d()\n]+\)$")
_LAST_LOGIN = "(?:Last|Ultimo|Último) login: "
# Prompts that another program's output has followed on the same line.
_OBSCURED_LOGIN = re.compile(rf"(?m)^(?!{_LAST_LOGIN})\S+ login: (?=\S+ )")
_OBSCURED_PASSWORD = re.compile(r"(?m)^Password: (?=\S)")
_OBSCURED_SHELL = re.compile(r"(?m)^(\S+@\S+|[~/]\S* ?)[#$] ")

_USER_NAME = re.compile(r"login: \S+\n\s*$")
_MUST_CHANGE = re.compile(f"(?i){MUST_CHANGE_WORDS}|changing password for")
_NEW_WORDS = "new|neues|nouveau|nuev[ao]|nuova|nov[aáé]|nowe|nieuw|nytt?|uusi|új|yeni|нов(ый|ий)|нова"
_NEW_PASSWORD = re.compile(rf"(?i)\b({_NEW_WORDS})\b|新|새|\b(current|old|create\b.*) (UNIX )?password")
_REFUSED = re.compile(r"(?m)^Login incorrect\s*\Z")
_LOCKED = re.compile(r"(?i)account (is |temporarily )*locked[^\n]*")


class PromptKind(enum.Enum):
    NONE = enum.auto()  # the last line is finished
    BOOTLOADER = enum.auto()
    LOGIN = enum.auto()
    PASSWORD = enum.auto()
    QUESTION = enum.auto()
    ZSH_MENU = enum.auto()  # what zsh shows a user who has no start-up file
    SHELL = enum.auto()
    UNFINISHED = enum.auto()  # an unusual shell prompt, or a message of which more is to come


class Prompt(NamedTuple):
    """What a console seems to be waiting for, and the line that shows it."""

    kind: PromptKind
    line: str = ""

    def classify_echoing_question(self) -> "Prompt":
        """Classifies a QUESTION that echoes and waits: a shell if it names a folder or a host, else a login."""
        if re.search("[@/~]", self.line):
            return Prompt(PromptKind.SHELL, self.line)
        return Prompt(PromptKind.LOGIN, self.line)


def plain_text(raw: bytes, errors: str = "replace") -> str:
    """A console's output without escape codes or kernel messages."""
    text = strip_escapes(raw.decode("utf-8", errors)).replace("\r", "").replace("\0", "")
    return KERNEL_MESSAGE.sub("", text)


def _readings(line: bytes) -> list[str]:
    """Returns the possible texts of a line: one if it is UTF-8, and else one for each older encoding."""
    with contextlib.suppress(UnicodeDecodeError):
        return [line.decode()]
    return [line.decode(encoding, "replace") for encoding in _LEGACY_ENCODINGS]


def read_prompt(raw: bytes) -> Prompt:
    """The prompt at the end of a console's output."""
    text = plain_text(raw, "surrogateescape")
    last = _ERASED.sub("", text.rpartition("\n")[2][-400:]).encode("utf-8", "surrogateescape")
    line, readings = last.decode("utf-8", "replace").strip(), _readings(last)

    def says(pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.search, readings))

    if _BOOTLOADER.fullmatch(readings[0]) or _BOOT_COMPLAINT.search(text):
        kind = PromptKind.BOOTLOADER
    elif line and raw.rfind(_PASTE_ON) > raw.rfind(_PASTE_OFF) and not (says(_LOGIN) or says(_PASSWORD)):
        kind = PromptKind.SHELL  # only a line editor asks for bracketed paste
    elif says(_LOGIN):
        kind = PromptKind.LOGIN
    elif says(_PASSWORD):
        kind = PromptKind.PASSWORD
    elif _ZSH_MENU in line:
        kind = PromptKind.ZSH_MENU
    elif says(_QUESTION):
        kind = PromptKind.QUESTION
    elif says(_SHELL):
        kind = PromptKind.SHELL
    elif line:
        kind = PromptKind.UNFINISHED
    else:
        kind = PromptKind.NONE
    return Prompt(kind, line)


def obscured_prompt(text: str) -> Prompt:
    """The last of the commonest prompts in `text` that a chatty program has written over. It is only a guess."""
    patterns = {
        PromptKind.LOGIN: _OBSCURED_LOGIN,
        PromptKind.QUESTION: _OBSCURED_PASSWORD,
        PromptKind.SHELL: _OBSCURED_SHELL,
    }
    for line in reversed(text.splitlines()):
        for kind, pattern in patterns.items():
            if (match := pattern.match(line)) and not shows_automatic_login(line):
                return Prompt(kind, match[0].strip())
    return Prompt(PromptKind.NONE)


def ends_with_user_name(text: str) -> bool:
    return bool(_USER_NAME.search(text))


def ends_with_refusal(text: str) -> bool:
    return bool(_REFUSED.search(text))


def shows_automatic_login(text: str) -> bool:
    return bool(_AUTOMATIC_LOGIN.search(text))


def shows_login_under_way(text: str) -> bool:
    return shows_automatic_login(text) or bool(re.search(_LAST_LOGIN, text)) or ends_with_user_name(text)


def demands_new_password(text: str, prompt: Prompt, user: str) -> bool:
    """Whether the words of a password prompt, or of the `text` before it, tell of a forced change."""
    question = re.sub(rf"\b{re.escape(user)}\b", "", prompt.line)
    return bool(_MUST_CHANGE.search(text) or _NEW_PASSWORD.search(question))


def lock_notice(text: str) -> str | None:
    """Returns what pam_faillock or pam_tally2 says of an account that it has locked."""
    match = _LOCKED.search(text)
    return match[0] if match else None
