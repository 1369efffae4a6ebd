"""Holds a job against the board's memory and the user's budget."""
