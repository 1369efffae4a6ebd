"""Leak verdicts, from readings of a board, a program's own heap or a saved log."""
