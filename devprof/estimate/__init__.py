"""Predicts a network's memory on a target from its source alone."""
