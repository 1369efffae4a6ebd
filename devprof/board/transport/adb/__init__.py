"""Boards that are reached through the host's `adb`."""
