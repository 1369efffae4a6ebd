"""Memory that could be saved, and what `shrink` did about it."""

from typing import Literal

from devprof.model.value import Value

SavingKind = Literal["never-touched", "reuse", "per-thread", "in-place", "bands", "staging"]


class Saving(Value, frozen=True, kw_only=True):
    """Memory that could be given back. Those with a `step` are what `shrink` would do, and add up to its result."""

    kind: SavingKind
    name: str
    bytes: int
    site: str | None
    advice: str
    step: str | None = None


class ShrinkStep(Value, frozen=True, kw_only=True):
    """One kind of change, and the heap that it saves after those before it; or why it was `not_taken`."""

    name: str
    bytes: int
    description: str = ""
    not_taken: str | None = None


class ShrinkCheck(Value, frozen=True, kw_only=True):
    """One part of the proof. `detail` says what was tried, or what went wrong."""

    name: str
    passed: bool
    detail: str = ""


class ShrinkFigures(Value, frozen=True, kw_only=True):
    """The peaks of a run as measured, and the time of one inference. A copy's peak is None if it may be higher."""

    heap_bytes: int | None = None
    rss_bytes: int | None = None
    seconds: float | None = None
    total_bytes: int | None = None


class ArenaSlot(Value, frozen=True, kw_only=True):
    """A place in the arena, in use from `first_step` to `last_step`. It may be the same memory as one it `shares`."""

    name: str
    kind: Literal["activation", "scratch"]
    offset: int
    bytes: int
    first_step: int
    last_step: int
    shares: str | None = None


class TriedSettings(Value, frozen=True, kw_only=True):
    """One run under `shrink`, without the hooks. `changes` name its steps; the first run has none.

    `seconds_before` is the time of the settings as they were given, from the runs nearest to this one.
    """

    changes: tuple[str, ...]
    settings: dict[str, str]
    outcome: Literal["start", "taken", "no-gain", "too-slow", "differs", "not-compared", "failed"]
    rss_bytes: int | None = None
    seconds: float | None = None
    seconds_before: float | None = None
    detail: str = ""
    total_bytes: int | None = None


class ShrinkOffer(Value, frozen=True, kw_only=True):
    """A step that would save `bytes` more, and is taken only on request, since it does not keep the output.

    `settings` are all those of its trial. `slowdown` is the share by which it is slower, if that is more than allowed.
    """

    name: str
    bytes: int
    settings: dict[str, str]
    output_change: str
    slowdown: float | None = None


class Shrink(Value, frozen=True, kw_only=True):
    """What `shrink` did for one target. `project` and `patch` are None unless the copy passed on every target.

    `left` says what stays as it was, and why. `proved` and `not_proved` say how far the checks go. `layers` name the
    steps of `arena`. For a model, `project` is the file to load, `settings` are as --set takes them, and `snippets`
    set them in each language. Those and any converted files lie in `folder`. For a program, `settings` are environment
    variables, and `environment_file` holds them. `output_change` says how the chosen settings change a model's output,
    where the user has allowed that.
    """

    project: str | None = None
    patch: str | None = None
    settings: dict[str, str] = {}
    before: ShrinkFigures = ShrinkFigures()
    after: ShrinkFigures = ShrinkFigures()
    steps: tuple[ShrinkStep, ...] = ()
    checks: tuple[ShrinkCheck, ...] = ()
    left: tuple[str, ...] = ()
    proved: str = ""
    not_proved: str = ""
    arena: tuple[ArenaSlot, ...] = ()
    layers: tuple[str, ...] = ()
    tried: tuple[TriedSettings, ...] = ()
    snippets: dict[str, str] = {}
    folder: str | None = None
    environment_file: str | None = None
    offers: tuple[ShrinkOffer, ...] = ()
    output_change: str | None = None

    @property
    def is_of_program(self) -> bool:
        """Whether its trials were whole runs of a program, which alone have a total."""
        return any(tried.total_bytes is not None for tried in self.tried)
