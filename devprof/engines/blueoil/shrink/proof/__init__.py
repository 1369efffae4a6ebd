"""Runs the original and the copy on a target, and checks that the copy computes the same."""
