"""Decides what a report says."""
