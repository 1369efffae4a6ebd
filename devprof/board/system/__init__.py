"""Reads the whole board's memory through its shell alone: no agent, no file on the board, and no change to it."""
