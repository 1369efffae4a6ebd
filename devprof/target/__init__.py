"""Targets: what to build for, and how to reach it. See docs/targets.md."""

from devprof.target.address import Address, parse_address
from devprof.target.catalog import add_target, default_target, list_targets, load_target
from devprof.target.schema import Target, ToolchainSettings

__all__ = [
    "Address",
    "Target",
    "ToolchainSettings",
    "add_target",
    "default_target",
    "list_targets",
    "load_target",
    "parse_address",
]
