"""Holds what a program leaves behind on a board, as typed values. Nothing here interprets it."""
