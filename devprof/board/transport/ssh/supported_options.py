"""The options of ssh that the paramiko client supports.

All that is not listed here must be as ssh has it by default, so an option that devprof has never heard of goes to ssh.
"""

import re

from devprof.board.transport.ssh.config import Endpoint, default_settings, has_config

_SUPPORTED = {
    *("host", "hostname", "port", "user", "proxyjump", "connecttimeout", "identityfile"),
    *("hostkeyalias", "stricthostkeychecking", "userknownhostsfile", "globalknownhostsfile"),
    *("ciphers", "kexalgorithms", "macs"),
    # Debian turns this on for every host. A login goes to ssh once a server offers it.
    *("gssapiauthentication", "gssapidelegatecredentials"),
}
# These shape a person's session, or ssh's own files and messages. They have no say in who gets in.
_IRRELEVANT = {
    *("remotecommand", "requesttty", "sessiontype", "stdinnull", "forkafterauthentication"),
    *("localcommand", "permitlocalcommand", "escapechar", "enableescapecommandline", "obscurekeystroketiming"),
    *("localforward", "remoteforward", "dynamicforward", "exitonforwardfailure", "clearallforwardings"),
    *("gatewayports", "forwardagent", "forwardx11", "forwardx11trusted", "forwardx11timeout", "xauthlocation"),
    *("loglevel", "logverbose", "syslogfacility", "visualhostkey", "fingerprinthash", "ignoreunknown"),
    *("hashknownhosts", "updatehostkeys", "addkeystoagent"),
    *("serveraliveinterval", "serveralivecountmax", "tcpkeepalive"),
}
# What Debian and Ubuntu send to every host. Neither client does, since a locale moves a program's figures.
_TERMINAL_VARIABLES = ("LANG", "LC_*", "COLORTERM", "NO_COLOR")
_PATHS = ("identityfile", "userknownhostsfile")
_TOKEN = re.compile(r"%|\$\{")


def has_tokens(path: str) -> bool:
    """Whether ssh would expand something in a path."""
    return bool(_TOKEN.search(path))


def variables_to_send(endpoint: Endpoint) -> list[str]:
    """The patterns of SendEnv that the user has added."""
    patterns = " ".join(endpoint.settings.get("sendenv", [])).split()
    return [pattern for pattern in patterns if pattern not in _TERMINAL_VARIABLES]


def _is_supported(endpoint: Endpoint, keyword: str) -> bool:
    if keyword == "sendenv":
        return not variables_to_send(endpoint)
    if keyword in _PATHS and any(map(has_tokens, endpoint.settings.get(keyword, []))):
        return False
    if keyword == "proxycommand":
        return endpoint.ssh is None  # where there is an ssh, it knows more tokens and answers the command's prompts
    return keyword in _SUPPORTED or keyword in _IRRELEVANT


def unsupported_options(endpoint: Endpoint) -> list[str]:
    """The keywords that ask for something that only ssh does."""
    if not has_config():
        return []
    defaults = default_settings(endpoint.ssh) if endpoint.ssh else {}
    changed = [key for key in {*defaults, *endpoint.settings} if endpoint.settings.get(key) != defaults.get(key)]
    return sorted(key for key in changed if not _is_supported(endpoint, key))
