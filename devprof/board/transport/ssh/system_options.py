"""What devprof tells the system's ssh, over and above the user's configuration."""

import os
import re
from pathlib import Path

from devprof.board.transport.password import BOARD_VARIABLE, JUMP_VARIABLE
from devprof.board.transport.ssh.route import Hop
from devprof.board.transport.ssh.supported_options import has_tokens

# A connection that only carries devprof's commands, writes no file of the user's, and says why it fails.
_BARE_CONNECTION = (
    *("RemoteCommand=none", "RequestTTY=no", "PermitLocalCommand=no", "ClearAllForwardings=yes", "Tunnel=no"),
    *("ForwardAgent=no", "ForwardX11=no", "ControlMaster=yes", "ControlPersist=no"),
    *("UpdateHostKeys=no", "LogLevel=INFO"),
)
# Older releases of ssh refuse these, so they are given only where the configuration has the keyword.
_FOREGROUND = ("ForkAfterAuthentication=no",)
_NO_OTHER_KEY_SOURCES = ("KnownHostsCommand=none", "VerifyHostKeyDNS=no")
_LEGACY = (
    "HostKeyAlgorithms=+ssh-rsa",
    "PubkeyAcceptedKeyTypes=+ssh-rsa",
    "KexAlgorithms=+diffie-hellman-group14-sha1,diffie-hellman-group1-sha1,diffie-hellman-group-exchange-sha1",
    "Ciphers=+aes128-cbc,aes192-cbc,aes256-cbc,3des-cbc",
    "MACs=+hmac-sha1-96,hmac-md5,hmac-md5-96",
)


def environment(hop: Hop) -> dict[str, str]:
    """Returns ssh's environment, without devprof's passwords, which a ProxyCommand or SendEnv could pass on."""
    hidden = (BOARD_VARIABLE, JUMP_VARIABLE, hop.target.password_env)
    return {name: value for name, value in os.environ.items() if name not in hidden}


def _quoted(value: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def _literal(path: str | Path) -> str:
    return _quoted(str(path).replace("%", "%%"))


def _where_understood(hop: Hop, options: tuple[str, ...]) -> list[str]:
    return [option for option in options if option.partition("=")[0].lower() in hop.endpoint.settings]


def may_learn_key(hop: Hop) -> bool:
    """Whether an unknown host key is taken. In batch mode ssh refuses one that it would have to ask about."""
    endpoint = hop.endpoint
    would_ask = endpoint.setting("stricthostkeychecking") == "ask"
    return endpoint.checking != "strict" and (hop.accept_key or not (would_ask and endpoint.says_yes("batchmode")))


def _host_key_options(hop: Hop, scratch: Path) -> list[str]:
    """Returns the options for checking the host key. ssh writes only to the first of its files, which is `scratch`."""
    checking = hop.endpoint.checking
    if not hop.checks_key or (hop.accept_key and checking != "strict"):
        no_files = [f"UserKnownHostsFile={_literal(scratch)}", f"GlobalKnownHostsFile={os.devnull}"]
        return [*no_files, "StrictHostKeyChecking=no", *_where_understood(hop, _NO_OTHER_KEY_SOURCES)]
    options = ["UserKnownHostsFile=" + " ".join(map(_literal, [scratch, *hop.endpoint.known_hosts]))]
    if checking == "first-use" and may_learn_key(hop):
        options.append("StrictHostKeyChecking=accept-new")
    return options


def _identity_options(hop: Hop) -> list[str]:
    """Returns an option for each key to offer.

    ssh drops its default keys once it is given any, and would not look for them in $HOME, so all are named.
    """
    paths = [
        _quoted(path)
        for path in hop.endpoint.identity_files
        if has_tokens(path) or os.path.exists(path) or os.path.exists(f"{path}.pub")
    ]
    if chosen := hop.target.ssh.identity_file:
        paths.insert(0 if hop.is_board else len(paths), _literal(chosen))
    return [f"IdentityFile={path}" for path in paths]


def login_options(hop: Hop, scratch: Path) -> list[str]:
    """Returns the `-o` values for a connection to `hop`. `scratch` is a known_hosts file of its own."""
    options = [*_BARE_CONNECTION, *_where_understood(hop, _FOREGROUND)]
    options += [f"ConnectTimeout={max(1, round(hop.seconds))}", *_host_key_options(hop, scratch)]
    if hop.endpoint.setting("numberofpasswordprompts") != "0":
        options.append("NumberOfPasswordPrompts=1")
    if hop.target.ssh.legacy_algorithms and hop.is_board:
        options += _LEGACY
    if hop.accept_key:
        return [*options, "PreferredAuthentications=none"]
    return [*options, *_identity_options(hop)]
