"""The real `login` on a pty, in namespaces of its own, with accounts that the host knows nothing of."""

import contextlib
import functools
import os
import shutil
import subprocess

from devprof.base.progress import Task
from devprof.board.transport import open_shell
from devprof.target import load_target
from support.boards import console
from support.cli import wait_until
from support.relay import Relay

USER, PASSWORD = "pi", "s3same street"
AGETTY = "agetty --noclear --noissue -8 -L - vt100"
# A user namespace may not change its groups, which `login` insists on.
_NO_GROUPS = "int setgroups(void) { return 0; }\nint initgroups(void) { return 0; }\n"
# As under init, each getty leads a session that has the terminal. util-linux's `login` hands that on to the shell.
_GETTY = """
for folder in etc run var/log; do mount --bind "$PWD/$folder" "/$folder" || exit; done
while :; do stty sane; LD_PRELOAD=$PWD/groups.so setsid --ctty --wait {login}; done
"""
_PAM = """
auth optional pam_faildelay.so delay=500000
{before_password}
auth required pam_faillock.so preauth dir={folder}/run even_deny_root
auth [success=3 default=ignore] pam_unix.so nullok nodelay
auth optional pam_exec.so quiet /bin/sh {folder}/note failure
auth {on_failure} pam_faillock.so authfail dir={folder}/run even_deny_root
auth requisite pam_deny.so
auth optional pam_exec.so quiet /bin/sh {folder}/note success
{after_password}
account required pam_unix.so
password required pam_unix.so
session required pam_permit.so
"""


def pam_pause(seconds):
    return f"auth optional pam_exec.so quiet /bin/sleep {seconds}"


@functools.cache
def _hashed_password():
    command = ["busybox", "mkpasswd", "-m", "sha512", PASSWORD]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


class LoginBoard:
    """A console with a real `login`. Its `events` are "success pi", "failure NAME" and "shell"."""

    def __init__(self, folder, relay):
        self.folder, self.relay = folder, relay
        self._prompt = None
        self.url = f"{relay.url}&user={USER}&work_root={folder}"

    @property
    def events(self):
        """The logins that PAM saw, and the shells that were started.

        The nameless user's are left out: `login`'s own prompt takes the Enter that wakes a console for a name.
        """
        return [line for line in (self.folder / "events").read_text().splitlines() if line != "failure "]

    def await_login_prompt(self):
        """Waits for a login prompt. The first prompt is whatever the board stops at. Later ones are the same."""
        received = self.relay.received
        if self._prompt is None:
            wait_until(lambda: received.rstrip().endswith((b":", "\uff1a".encode(), "\uff1a".encode("gbk"))))
            self._prompt = bytes(received.splitlines()[-1].rstrip())
        wait_until(lambda: received.rstrip().endswith(self._prompt))

    def target(self, settings="", name="board"):
        path = self.folder / f"{name}.toml"
        path.write_text(f'url = "{self.url}"\n{settings}')
        return path

    def log_in(self, password=PASSWORD, settings="", progress=None):
        """Logs in, asks whose shell it is, and leaves."""
        target = load_target(str(self.target(settings)))
        with contextlib.closing(open_shell(target, Task("test", progress), password)) as shell:
            return shell.query("echo $USER")


def _write_accounts(folder, shell, *, blank, expired):
    files = {
        "passwd": f"{USER}:x:0:0::{folder}/home:{shell}\n",
        "shadow": f"{USER}:{'' if blank else _hashed_password()}:{0 if expired else 19000}:0:99999:7:::\n",
        "group": "root:x:0:\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\n",
        "login.defs": "LOGIN_TIMEOUT 60\nLOGIN_RETRIES 5\nENV_SUPATH PATH=/usr/bin:/bin\n",
    }
    for name, text in files.items():
        (folder / "etc" / name).write_text(text)


@contextlib.contextmanager
def login_board(
    folder,
    *,
    login=AGETTY,
    at_prompt=True,
    shell="/bin/dash",
    profile="",
    blank=False,
    expired=False,
    language=None,
    charset="UTF-8",
    before_password="",
    after_password="",
    on_failure="optional",
):
    """Yields a console at which `login` runs.

    `before_password` and `after_password` are lines for PAM, and `on_failure` is its control for pam_faillock.

    `profile` is run by the shells that read one.
    """
    for name in ("etc/pam.d", "run", "var/log", "home", "locales"):
        (folder / name).mkdir(parents=True)
    _write_accounts(folder, shell, blank=blank, expired=expired)
    pam = _PAM.format(
        folder=folder, before_password=before_password, after_password=after_password, on_failure=on_failure
    )
    (folder / "etc/pam.d/login").write_text(pam)
    (folder / "etc/profile").write_text(f"echo shell >>{folder}/events\n{profile}\n")
    (folder / "note").write_text(f'echo "$1 $PAM_USER" >>{folder}/events\n')
    (folder / "events").touch()
    compile_shim = ["gcc", "-shared", "-nostdlib", "-xc", "-", "-o", folder / "groups.so"]
    subprocess.run(compile_shim, input=_NO_GROUPS, text=True, check=True)
    env = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
    if language:
        os.symlink("/usr/lib/locale/C.utf8", folder / "locales" / language)
        env |= {"LOCPATH": str(folder / "locales"), "LANG": language, "OUTPUT_CHARSET": charset}
    command = ["unshare", "--map-root-user", "--mount", shutil.which("dash"), "-c", _GETTY.format(login=login)]
    with console(command, folder, takes_terminal=False, **env) as board, Relay(board) as relay:
        ready = LoginBoard(folder, relay)
        if at_prompt:
            ready.await_login_prompt()
        yield ready
