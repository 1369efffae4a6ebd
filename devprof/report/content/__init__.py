"""Decides what a report says. `outline` builds the document, and `exports` the figures for other programs."""
