"""The steps from each stored format to the next. They work on plain JSON, since the classes know only the newest."""

import os
import re

from devprof.base.documents import JsonObject
from devprof.options.request import EXAMPLE

_OLD_EXAMPLES = re.compile(r"/.*/devprof/example(?=/)")


def _moved(path: str) -> str:
    old = _OLD_EXAMPLES.match(path)
    if old is None or os.path.exists(path):
        return path
    return f"{EXAMPLE.parent}{path[old.end() :]}"


def follow_the_example(manifest: JsonObject) -> JsonObject:
    """run.json, format 1 to 2: the bundled example lay elsewhere in the package, and an upgrade removes it there."""
    for job in manifest["jobs"]:
        request = job["request"]
        for key in ("path", "input", "expected", "inputs"):
            if request.get(key) and request["kind"] != "on-board":
                request[key] = _moved(request[key])
    return manifest


def mark_fingerprint_of_format_1(fingerprint: JsonObject) -> JsonObject:
    """A checkpoint's first line, format 1 to 2. Its hashes cannot be converted, so it is compared in its own way."""
    return fingerprint | {"source": None, "from_format_1": True}
