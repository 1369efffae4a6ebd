"""Renders a report, with one module for each format."""
