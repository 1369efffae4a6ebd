"""Writes the calls of devprof's hooks into a copy of a project's source."""
