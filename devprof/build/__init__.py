"""Compiles projects, the hooks and the agent for a target, and caches the products."""
