"""The parts of the manual that are generated from `devprof.model`."""

import json
from typing import Any

import msgspec

from devprof.model import Code, Run

_FINDINGS_HEADING = """\
# Findings

<!-- scripts/write-docs makes this page from devprof/model/findings.py. -->

A result's `findings` each have a code, a severity and a message. A finding of severity `error` fails the run; the
others leave the exit code alone. Where two severities are given, the first is the usual one.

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
