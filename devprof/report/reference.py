"""The parts of the manual that are generated from `devprof.model`."""

import json
from typing import Any

import msgspec

from devprof.model import Code, Run

_FINDINGS_HEADING = """\
# Findings

<!-- scripts/write-docs makes this page from devprof/model/findings.py. -->

A finding is something that devprof noticed about a result. It has a code, a severity and a message. An `error` fails
the run, while a `warning` or `info` leaves the exit code alone. Where the table gives several severities, the first is
the usual one. `--verbose` shows all the findings of a result, and the JSON has them under `findings`.

| Code | Severity | Meaning |
|---|---|---|
"""


def result_schema() -> dict[str, Any]:
    """Returns the JSON Schema of `result.json`."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "devprof result",
        **msgspec.json.schema(Run),
    }


def reference_files() -> dict[str, str]:
    """Returns the text of each generated file, by its name in docs/."""
    rows = [f"| `{code}` | {' or '.join(code.severities)} | {code.meaning} |\n" for code in Code]
    return {
        "result.schema.json": json.dumps(result_schema(), indent=1) + "\n",
        "findings.md": _FINDINGS_HEADING + "".join(rows),
    }
