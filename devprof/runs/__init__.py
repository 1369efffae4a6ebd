"""A run: what was asked for, the order in which it is done, and the folder that keeps it."""
