"""The lines that Blueoil's debug binary prints."""

import re

ANNOUNCEMENT = re.compile(r"will try to allocate\s+(-?[0-9]+(?:[.,][0-9]+)?(?:e[-+]?[0-9]{1,3})?)\s+MB")
ANNOUNCEMENT_UNIT = 1 << 20
ANNOUNCEMENT_DIGITS = 6

# The exit status says nothing about the comparison; only this line does.
COMPARISON = re.compile(r"Comparison: .{0,200}?(succeeded|failed)")
COMPARISON_DETAIL = re.compile(r"(Failed count|Maximum diff): (\S{1,30})")
REJECTED_INPUT = re.compile(r"(Error: debug (?:input|output) shape should be|Unable to load the debug data).{0,200}")
