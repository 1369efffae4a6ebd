"""Explains how a program failed, and finds its accesses outside a buffer."""
