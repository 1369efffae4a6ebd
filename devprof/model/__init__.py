"""What devprof reports. These classes are `result.json`, key for key; sizes are bytes, and None is unknown."""

from devprof.model.comparison import Change, Comparison, Difference, HistoryPoint, HistoryStep, JobHistory
from devprof.model.execution import Board, Build, Execution, Failure, InputResult, Transfer
from devprof.model.findings import Code, Finding, Severity
from devprof.model.growth import GrowingSite, Growth, Leak, Mark, SteadyGrowth, TimelinePoint
from devprof.model.memory import Fit, Heap, Holder, JobMemory, LedgerRow, LimitKind, Minimum, Phase, Process, Rss, Trial
from devprof.model.metrics import BudgetOn
from devprof.model.network import Activations, Announced, Buffer, EngineUse, Estimate, Layer, Unresolved, overlap_bytes
from devprof.model.result import SCHEMA, Result, Run
from devprof.model.rows import RowId
from devprof.model.shrink import (
    ArenaSlot,
    Saving,
    SavingKind,
    Shrink,
    ShrinkCheck,
    ShrinkFigures,
    ShrinkStep,
    TriedSettings,
)
from devprof.model.stacks import STACKS, Frame, Site, Stack, Stacks
from devprof.model.value import Share, Value

__all__ = [
    "SCHEMA",
    "STACKS",
    "Activations",
    "Announced",
    "ArenaSlot",
    "Board",
    "BudgetOn",
    "Buffer",
    "Build",
    "Change",
    "Code",
    "Comparison",
    "Difference",
    "EngineUse",
    "Estimate",
    "Execution",
    "Failure",
    "Finding",
    "Fit",
    "Frame",
    "GrowingSite",
    "Growth",
    "Heap",
    "HistoryPoint",
    "HistoryStep",
    "Holder",
    "InputResult",
    "JobHistory",
    "JobMemory",
    "Layer",
    "Leak",
    "LedgerRow",
    "LimitKind",
    "Mark",
    "Minimum",
    "Phase",
    "Process",
    "Result",
    "RowId",
    "Rss",
    "Run",
    "Saving",
    "SavingKind",
    "Severity",
    "Share",
    "Shrink",
    "ShrinkCheck",
    "ShrinkFigures",
    "ShrinkStep",
    "Site",
    "Stack",
    "Stacks",
    "SteadyGrowth",
    "TimelinePoint",
    "Transfer",
    "Trial",
    "TriedSettings",
    "Unresolved",
    "Value",
    "overlap_bytes",
]
