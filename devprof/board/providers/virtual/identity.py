"""A virtual board carries its identity on its kernel's command line, so it is known however it is reached."""

import re
import urllib.parse


def kernel_argument(identity: str) -> str:
    """Returns the argument that carries an identity.

    The kernel takes a name with a dot for a module's, and so keeps it out of the programs' environment.
    """
    return f"devprof.image={urllib.parse.quote(identity)}"


def identity_in(command_line: str) -> str | None:
    found = re.search(r"(?:^| )devprof\.image=(\S+)", command_line)
    return urllib.parse.unquote(found[1]) if found else None
