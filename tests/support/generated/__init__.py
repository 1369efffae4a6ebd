"""Seeded jobs whose cost is known, and devprof's verdicts on them held against the kernel's own counters."""
