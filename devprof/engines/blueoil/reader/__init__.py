"""Reads a project's Makefile and source, with no compiler, into a `SourceSummary` of the memory that it takes."""
