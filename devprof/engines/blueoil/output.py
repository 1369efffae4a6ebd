"""The lines that Blueoil's debug binary prints."""

import re

from devprof.engines.interface import Dialect

DIALECT = Dialect(
    announcement=re.compile(r"will try to allocate\s+(-?[0-9]{1,9}(?:[.,][0-9]{1,20})?(?:e[-+]?[0-9]{1,2})?)\s+MB"),
    unit=1 << 20,
    digits=6,
    # The exit status says nothing about the comparison; only this line does.
    comparison=re.compile(r"Comparison: .{0,200}?(succeeded|failed)"),
    comparison_detail=re.compile(r"(?:Failed count|Maximum diff): \S{1,30}"),
    rejection=re.compile(r"(?:Error: debug (?:input|output) shape should be|Unable to load the debug data).{0,200}"),
)
