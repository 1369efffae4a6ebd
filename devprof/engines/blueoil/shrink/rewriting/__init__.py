"""Turns a plan into the changed source files, a copy of the project and a patch."""
