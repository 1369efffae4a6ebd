"""Boards that are reached through a serial console."""
