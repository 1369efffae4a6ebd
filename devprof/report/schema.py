"""The JSON Schema of `result.json`."""

from typing import Any

import msgspec

from devprof.model import Run


def result_schema() -> dict[str, Any]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "devprof result",
        **msgspec.json.schema(Run),
    }
