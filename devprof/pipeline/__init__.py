"""Joins the stages into commands. The stages do not know each other; only this package does."""
