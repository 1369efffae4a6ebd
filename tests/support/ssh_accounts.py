"""Accounts for real SSH servers, with passwords, expiry and PAM, in a namespace that leaves the host's own alone.

All have one user id, which stands for whoever runs the tests, so the servers need no privilege.
"""

import itertools
import shutil
import subprocess

PASSWORD, CODE = "s3same 'ouvre' $toi", "123456"
_UID = 1000
# The fields of /etc/shadow that follow the hash.
_FRESH, _MUST_CHANGE, _TOO_OLD, _CLOSED = "19000:0::7:::", "0:0::7:::", "100:0:30:7:::", "19000:0::7::100:"
_AGEING = {"new": _MUST_CHANGE, "old": _TOO_OLD, "closed": _CLOSED}
_SHELLS = ("zsh", "tcsh", "fish", "bash")

# `first` asks for the password, in the user's language, and notes it. `second` asks some users one thing more.
_PAM_MODULE = r"""
#include <stdio.h>
#include <string.h>
int pam_get_user(void *, const char **, const char *), pam_set_item(void *, int, const void *);
int pam_prompt(void *, int, char **, const char *, ...);
enum { HIDDEN = 1, AUTHTOK = 6, AUTH_ERR = 7, CONV_ERR = 19 };

int pam_sm_setcred(void) { return 0; }

int pam_sm_authenticate(void *pam, int flags, int argc, const char **argv) {
    const char *user;
    char *answer = NULL;
    pam_get_user(pam, &user, NULL);
    if (!strcmp(argv[0], "second")) {
        if (strncmp(user, "coded", 5) && strncmp(user, "germannew", 9)) return 0;
        pam_prompt(pam, HIDDEN, &answer, "%s", user[0] == 'g' ? "Aktuelles Passwort: " : "Verification code: ");
        return answer && !strcmp(answer, CODE) ? 0 : AUTH_ERR;
    }
    pam_prompt(pam, HIDDEN, &answer, "%s", strncmp(user, "german", 6) ? "Password: " : "Kennwort f\xc3\xbcr Sie> ");
    if (!answer) return CONV_ERR;
    char path[4096];
    snprintf(path, sizeof path, "%s/%s/passwords", argv[1], user);
    FILE *log = fopen(path, "a");
    fprintf(log, "%s\n", answer);
    fclose(log);
    return pam_set_item(pam, AUTHTOK, answer);
}
"""
_ENTER = """
for name in passwd shadow group shells pam.d; do mount --bind "$0/$name" "/etc/$name" || exit; done
exec setpriv --ambient-caps=-all --inh-caps=-all "$@"
"""


class Accounts:
    """A set of accounts. `enter` is the start of a command that runs among them."""

    def __init__(self, folder, key):
        self.folder, self._key, self._numbers = folder, key, itertools.count()
        (folder / "pam.d").mkdir(parents=True)
        self._hash = subprocess.check_output(["openssl", "passwd", "-5", "-stdin"], input=PASSWORD, text=True).strip()
        self._append(passwd="sshd:x:99:99::/:/bin/false", group=f"lab:x:{_UID}:")
        self._add("plain", "plain")
        self._write_pam()
        namespace = ["unshare", f"--map-user={_UID}", f"--map-group={_UID}", "--mount", "--keep-caps"]
        self.enter = [*namespace, "sh", "-c", _ENTER, folder]

    def new(self, kind):
        """The name of a new account, which admits the key and PASSWORD.

        `kind` is a shell, a key of _AGEING, `plain`, `blank` (no password), `german` (prompts), `germannew` (asks for
        a change in German) or `coded` (asks for CODE too).
        """
        user = f"{kind}{next(self._numbers)}"
        self._add(user, kind)
        return user

    def home(self, user):
        return self.folder / "home" / user

    def _add(self, user, kind):
        shell = shutil.which(kind if kind in _SHELLS else "sh")
        assert shell, f"{kind} is not installed"
        (self.home(user) / ".ssh").mkdir(0o700, parents=True)
        self.home(user).chmod(0o700)
        shutil.copy(f"{self._key}.pub", self.home(user) / ".ssh/authorized_keys")
        hashed = "" if kind == "blank" else self._hash
        self._append(
            passwd=f"{user}:x:{_UID}:{_UID}::{self.home(user)}:{shell}",
            shadow=f"{user}:{hashed}:{_AGEING.get(kind, _FRESH)}",
            shells=shell,
        )

    def _append(self, **lines):
        for name, line in lines.items():
            with (self.folder / name).open("a") as file:
                print(line, file=file)

    def _write_pam(self):
        module = self.folder / "pam_ask.so"
        command = ["gcc", "-shared", "-fPIC", f'-DCODE="{CODE}"', "-xc", "-", "-o", module]
        subprocess.run(command, input=_PAM_MODULE, text=True, check=True)
        (self.folder / "pam.d/sshd").write_text(
            f"auth requisite {module} first {self.folder}/home\n"
            "auth requisite pam_unix.so use_first_pass nodelay\n"
            f"auth required {module} second\n"
            "account required pam_unix.so\n"
            "password required pam_unix.so nodelay\n"
            "session required pam_permit.so\n"
        )


def take_offered(home):
    """The passwords that PAM has been given for the account with this home folder, since the last call."""
    (log := home / "passwords").touch()
    offered = log.read_text().splitlines()
    log.write_text("")
    return offered
