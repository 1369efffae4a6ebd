"""`ssh HOST` and devprof over a table of configurations: both log in, or both refuse."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from support.ssh_accounts import PASSWORD
from support.ssh_table import PARAMIKO, SSH, Refused, Row, prepare

pytestmark = pytest.mark.board

MANY = tuple(f"other{number}" for number in range(7))


def by_password(outcome, server, user="plain", password=PASSWORD, **more):
    more = {"keys": ("bad",), "offered": (password,), "pins": "{name} {key_host}"} | more
    return Row(outcome, server=server, user=user, password=password, **more)


STRICT, OFF = "StrictHostKeyChecking yes", "StrictHostKeyChecking no"
CHANGED, UNPINNED, REVOKED = Refused("has changed"), Refused("is not pinned"), Refused("revoked")
HOST_KEYS = {
    "unknown": Row(PARAMIKO),
    "known": Row(PARAMIKO, pins="{name} {key_host}"),
    "changed": Row(CHANGED, pins="{name} {key_bad}"),
    "changed, accept-new": Row(CHANGED, "StrictHostKeyChecking accept-new", pins="{name} {key_bad}"),
    "changed, hashed": Row(CHANGED, pins="{hashed} {key_bad}"),
    "changed, and quiet": Row(CHANGED, "LogLevel QUIET", pins="{name} {key_bad}"),
    "strict, pinned": Row(PARAMIKO, STRICT, pins="{name} {key_bad} | {hashed} {key_host}"),
    "strict, pinned with no port": Row(PARAMIKO, STRICT, pins="127.0.0.1 {key_host}"),
    "strict, another key": Row(UNPINNED, STRICT, pins="{name} {key_bad} | 127.0.0.1 {key_host}"),
    "strict, unknown": Row(UNPINNED, STRICT),
    "strict, negated": Row(UNPINNED, STRICT, pins="*,!*127.0.0.1* {key_host}"),
    "alias": Row(PARAMIKO, f"{STRICT} | HostKeyAlias Rack", pins="rack {key_host} | {name} {key_bad}"),
    "alias, another key": Row(CHANGED, "HostKeyAlias rack", pins="rack {key_bad} | {name} {key_host}"),
    "tokens in the file's name": Row(CHANGED, "UserKnownHostsFile {home}/%n-%%h", pins="{name} {key_bad}"),
    "no checking, no file": Row(PARAMIKO, f"{OFF} | UserKnownHostsFile /dev/null", pins="{name} {key_bad}"),
    "no checking, changed": Row(SSH, OFF, pins="{name} {key_bad}"),
    "no checking, changed, password": by_password(
        Refused("allows no password"), "password", config=OFF, pins="{name} {key_bad}", offered=()
    ),
    "localhost is not checked": Row(SSH, "NoHostAuthenticationForLocalhost yes", pins="{name} {key_bad}"),
    "revoked": Row(REVOKED, pins="{name} {key_host} | @revoked * {key_host}"),
    "revoked by a list": Row(REVOKED, "RevokedHostKeys {lab}/host.pub"),
    "authority": Row(SSH, STRICT, "certified", pins="@cert-authority * {key_authority}"),
    "authority over an old key": Row(SSH, "", "certified", pins="{name} {key_bad} | @cert-authority * {key_authority}"),
    "another authority": Row(UNPINNED, STRICT, "certified", pins="@cert-authority * {key_bad}"),
    "a certificate of no authority": Row(PARAMIKO, "", "certified"),
    "pinned by a command": Row(SSH, f"{STRICT} | KnownHostsCommand /bin/echo %H {{key_host}}"),
    "ruled out by a command": Row(CHANGED, "KnownHostsCommand /bin/echo %H {key_bad}"),
    "batch mode, unknown": Row(Refused("BatchMode"), "BatchMode yes"),
    "batch mode, known": Row(SSH, "BatchMode yes", pins="{name} {key_host}"),
}

NO_KEY, TOO_MANY = Refused("refused without a password"), Refused("too many keys")
USER_KEYS = {
    "a wrong key": Row(NO_KEY, keys=("bad",)),
    "a wrong key, and quiet": Row(NO_KEY, "LogLevel QUIET", keys=("bad",)),
    "security keys beside a good one": Row(PARAMIKO, keys=("ed25519_sk", "ecdsa_sk", "good")),
    "a security key alone": Row(NO_KEY, keys=("ed25519_sk",)),
    "security keys in the agent": Row(PARAMIKO, agent=("ed25519_sk", "ecdsa_sk")),
    "junk, a folder and nothing beside a good key": Row(PARAMIKO, keys=("junk", "accounts", "missing", "good")),
    "a locked key beside a good one": Row(PARAMIKO, keys=("locked", "good")),
    "a locked key alone": Row(Refused("is locked"), keys=("locked",)),
    "a key that others can read": Row(Refused("bad permissions"), keys=("loose",)),
    "a certificate beside its key": Row(PARAMIKO, keys=("signed",)),
    "a useless certificate beside a good key": Row(SSH, keys=("disowned",)),
    "a certificate by name": Row(SSH, "CertificateFile {lab}/signed-cert.pub", keys=("bare",)),
    "a certificate in the agent": Row(SSH, keys=("bad",), agent=("signed",)),
    "a certificate for another user": Row(NO_KEY, user="german", keys=("signed",)),
    "the agent's last key is named": Row(PARAMIKO, keys=("locked",), agent=(*MANY, "good")),
    "it is named by its public half": Row(PARAMIKO, keys=("good.pub",), agent=(*MANY, "good")),
    "it is not named": Row(TOO_MANY, keys=("bad",), agent=(*MANY, "good")),
    "a file after many keys": Row(TOO_MANY, agent=MANY),
    "a file and no other": Row(SSH, "IdentitiesOnly yes", agent=MANY),
    "the agent's key is ruled out": Row(NO_KEY, "IdentitiesOnly yes", keys=("bad",), agent=("good",)),
    "the fifth key, with another board's password": Row(
        SSH, server="password", keys=(*MANY[:4], "good"), password="wrong", offered=()
    ),
    "another agent": Row(SSH, "IdentityAgent {agent}", keys=("bad",)),
    "no agent": Row(NO_KEY, "IdentityAgent none", keys=("bad",), agent=("good",)),
    "%%": Row(SSH, keys=("100%%",)),
    "%u, %i and a variable": Row(SSH, "IdentityFile ${{HOME}}/%u-%i-%r", keys=()),
    "an unknown token": Row(Refused("configuration"), keys=("%z",)),
    "keys are off": Row(NO_KEY, "PubkeyAuthentication no"),
    "only passwords are wanted": Row(NO_KEY, "PreferredAuthentications password"),
    "the key's type is off": Row(NO_KEY, "PubkeyAcceptedAlgorithms -ssh-ed25519"),
}

WRONG, NO_PASSWORD = Refused("wrong user or password"), Refused("allows no password")
EXPIRED, CLOSED = Refused("has expired, and must be changed"), Refused("The account of closed")
PASSWORDS = {
    "right": by_password(PARAMIKO, "password"),
    "right, interactive": by_password(PARAMIKO, "interactive"),
    "right, in German": by_password(PARAMIKO, "interactive", "german"),
    "right, with no PAM": by_password(PARAMIKO, "no_pam", offered=None),
    "right, Dropbear": by_password(PARAMIKO, "dropbear", offered=None),
    "blank": Row(PARAMIKO, "", "no_pam", "blank", keys=("bad",)),
    "blank, Dropbear": Row(PARAMIKO, "", "dropbear", "blank", keys=("bad",)),
    "wrong": by_password(WRONG, "password", password="wrong"),
    "wrong, with two methods": by_password(WRONG, "either", password="wrong"),
    "wrong, in German": by_password(WRONG, "either", "german", password="wrong"),
    "wrong, Dropbear": by_password(WRONG, "dropbear", password="wrong", offered=None),
    "wrong, and hung up on": by_password(Refused("after the password"), "one_try", password="wrong", keys=("missing",)),
    "wrong, under a banner": by_password(WRONG, "banner", password="wrong"),
    "right, under a banner": by_password(PARAMIKO, "banner"),
    "none to give": by_password(NO_KEY, "either", password=None, offered=()),
    "beside a security key": by_password(SSH, "password", keys=("ed25519_sk",)),
    "after a key": by_password(SSH, "key_then_password", keys=("good",)),
    "before a key": by_password(SSH, "password_then_key", keys=("good",), offered=None),
    "passwords are off": by_password(NO_PASSWORD, "password", config="PasswordAuthentication no", offered=()),
    "only the other method is off": by_password(SSH, "either", config="PasswordAuthentication no"),
    "no prompts": by_password(NO_PASSWORD, "either", config="BatchMode yes", pins="{name} {key_host}", offered=()),
    "must change": by_password(EXPIRED, "password", "new"),
    "must change, interactive": by_password(EXPIRED, "either", "new"),
    "must change, with no PAM": by_password(EXPIRED, "no_pam", "new", offered=None),
    "must change, by key": Row(EXPIRED, "", "password", "new"),
    "must change, by key, with no PAM": Row(EXPIRED, "", "no_pam", "new"),
    "must change, in German": by_password(
        Refused('"Aktuelles Passwort:", for a password change'), "either", "germannew"
    ),
    "must change, Dropbear": by_password(EXPIRED, "dropbear_new", "new", offered=None),
    "too old": by_password(EXPIRED, "interactive", "old"),
    "closed account": by_password(CLOSED, "password", "closed"),
    "closed account, interactive": by_password(CLOSED, "either", "closed"),
    "closed account, by key": Row(CLOSED, "", "password", "closed"),
}

NO_ALGORITHM = Refused("algorithms")
ALGORITHMS = {
    "only ChaCha20": Row(SSH, server="chacha"),
    "only curve25519's new name": Row(SSH, server="curve"),
    "only UMAC": Row(SSH, server="umac"),
    "only CBC": Row(NO_ALGORITHM, server="cbc"),
    "only CBC, allowed": Row(PARAMIKO, "Ciphers +aes256-cbc", "cbc"),
    "only SHA-1": Row(NO_ALGORITHM, server="sha1"),
    "only SHA-1, allowed": Row(SSH, "KexAlgorithms +diffie-hellman-group14-sha1", "sha1"),
    "a cipher that paramiko lacks": Row(SSH, "Ciphers chacha20-poly1305@openssh.com"),
    "a key exchange that the server lacks": Row(NO_ALGORITHM, "KexAlgorithms ecdh-sha2-nistp256"),
    "a MAC that the server lacks": Row(NO_ALGORITHM, "Ciphers aes128-ctr | MACs hmac-md5"),
    "a host key that the server lacks": Row(NO_ALGORITHM, "HostKeyAlgorithms rsa-sha2-512"),
}

GATE = "Host gate | HostName 127.0.0.1 | Port {gate}"
NO_TUNNEL = Refused("reach", 4)
ROUTES = {
    "a jump to an IPv4 address": Row(PARAMIKO, "ProxyJump 127.0.0.1:{gate}"),
    "a jump to an IPv6 address": Row(PARAMIKO, "ProxyJump {guest}@[::1]:{gate} | HostName ::1"),
    "a jump by URL": Row(PARAMIKO, "ProxyJump ssh://{guest}@127.0.0.1:{gate}"),
    "a jump with tokens": Row(PARAMIKO, "ProxyJump %r@%h:{gate}"),
    "a list of jumps": Row(PARAMIKO, f"ProxyJump gate,{{guest}}@127.0.0.1:{{certified}} | {GATE}"),
    "a jump host's jump host": Row(PARAMIKO, f"ProxyJump gate | {GATE} | ProxyJump 127.0.0.1:{{certified}}"),
    "a jump that only ssh can make": Row(SSH, "ProxyJump 127.0.0.1:{chacha}"),
    "a jump host's own settings": Row(
        Refused("jump host"), f"ProxyJump gate | {GATE} | PubkeyAuthentication no", password=PASSWORD
    ),
    "a jump host's changed key": Row(CHANGED, "ProxyJump 127.0.0.1:{gate}", pins="[127.0.0.1]:{gate} {key_bad}"),
    "a jump host with no tunnels": Row(NO_TUNNEL, "ProxyJump 127.0.0.1:{no_tunnels}"),
    "a list whose first has no tunnels": Row(NO_TUNNEL, f"ProxyJump 127.0.0.1:{{no_tunnels}},gate | {GATE}"),
    "a jump host's password": Row(
        SSH,
        "ProxyJump {guest}@localhost:{password} | Host localhost | PubkeyAuthentication no",
        pins="* {key_host}",
        password="the board's",
        jump_password=PASSWORD,
        offered=(PASSWORD,),
    ),
    "a command": Row(SSH, f"ProxyCommand ssh -F {{config}} -W %h:%p gate # 100%% | {GATE}", pins="* {key_host}"),
    "a command's password": Row(
        SSH,
        "ProxyCommand ssh -F {config} -oPubkeyAuthentication=no -p {either} -W %h:%p {guest}@localhost",
        pins="* {key_host}",
        password="the board's",
        jump_password=PASSWORD,
        offered=(PASSWORD,),
    ),
    "a command's wrong password": Row(
        Refused("DEVPROF_JUMP_PASSWORD"),
        "ProxyCommand ssh -F {config} -oPubkeyAuthentication=no -p {either} -W %h:%p {guest}@localhost",
        pins="* {key_host}",
        password=PASSWORD,
        jump_password="wrong",
        offered=("wrong",),
    ),
    "a command that is refused": Row(
        Refused("ProxyCommand"),
        f"ProxyCommand ssh -F {{config}} -oPubkeyAuthentication=no -W %h:%p gate | {GATE}",
        pins="* {key_host}",
    ),
    "a command that fails": Row(Refused("no cable", 4), "ProxyCommand sh -c 'echo no cable >&2'"),
    "a source address": Row(SSH, "BindAddress 127.0.0.2"),
    "a source address of the other family": Row(Refused("reach", 4), "BindAddress ::1"),
    "the other family": Row(Refused("reach", 4), "AddressFamily inet6"),
}

DEBIAN = "SendEnv LANG LC_* | HashKnownHosts yes | GSSAPIAuthentication yes"
SESSIONS = {
    "Debian 12 and Ubuntu 24.04": Row(PARAMIKO, DEBIAN),
    "Debian 13": Row(PARAMIKO, f"{DEBIAN} | SendEnv COLORTERM NO_COLOR"),
    "Debian, with a server that has Kerberos": Row(PARAMIKO, DEBIAN, "kerberos"),
    "RemoteCommand": Row(
        PARAMIKO, "RequestTTY force | RemoteCommand cd /opt; exec $SHELL -l", by_hand=("-oRemoteCommand=none",)
    ),
    "SessionType": Row(PARAMIKO, "SessionType none", by_hand=("-oSessionType=default",)),
    "StdinNull": Row(PARAMIKO, "StdinNull yes"),
    "ForkAfterAuthentication": Row(PARAMIKO, "ForkAfterAuthentication yes"),
    "LocalCommand": Row(PARAMIKO, "PermitLocalCommand yes | LocalCommand echo hello"),
    "a forward whose port is taken": Row(
        PARAMIKO,
        "LocalForward 127.0.0.1:{gate} 127.0.0.1:{gate} | ExitOnForwardFailure yes",
        by_hand=("-oClearAllForwardings=yes",),
    ),
    "ControlMaster": Row(SSH, "ControlMaster auto | ControlPath /tmp/devprof-test-%C"),
    "chatter": Row(PARAMIKO, "LogLevel DEBUG3 | VisualHostKey yes"),
    "one session at a time": Row(PARAMIKO, server="one_session"),
    "a setting that devprof does not know": Row(SSH, "RekeyLimit 1G"),
    "Include": Row(PARAMIKO, "Include {home}/included", keys=()),
    "Match": Row(PARAMIKO, "Match originalhost bench exec true | IdentityFile {lab}/good", keys=("bad",)),
    "Match final": Row(UNPINNED, f"Match final host 127.0.0.1 | {STRICT}"),
    "an unknown keyword": Row(Refused("usekeychain"), "UseKeychain yes"),
    "an unknown keyword, excused": Row(PARAMIKO, "IgnoreUnknown UseKeychain | UseKeychain yes"),
    "an outdated keyword": Row(PARAMIKO, "RSAAuthentication yes"),
    "a bad value": Row(Refused("line"), "Port eighty"),
}

TABLES = {
    "host keys": HOST_KEYS,
    "user keys": USER_KEYS,
    "passwords": PASSWORDS,
    "algorithms": ALGORITHMS,
    "routes": ROUTES,
    "sessions": SESSIONS,
}


@pytest.fixture(scope="module")
def pool():
    """Processes, since each row has an environment of its own. A login is mostly waiting."""
    with ProcessPoolExecutor(5, multiprocessing.get_context("spawn")) as workers:
        yield workers


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_devprof_does_as_ssh_does(lab, pool, tmp_path, table):
    checks = {
        name: pool.submit(prepare(lab, tmp_path / str(number), row).check)
        for number, (name, row) in enumerate(table.items())
    }
    faults = [f"{name}: {check.exception()!r}" for name, check in checks.items() if check.exception()]
    assert not faults, "\n".join(faults)
