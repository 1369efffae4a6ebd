"""Finds the code that may take memory without executing it, so that what the interpreter missed can be reported."""
