"""Stages a Python application: its interpreter, the files of its folder and its requirements."""
