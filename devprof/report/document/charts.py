"""The charts of a page, ready to draw. Positions are percentages, so that they fit any width.

Each has a `wording`, which is the text in which the glossary looks for its terms. They are structs because every
command imports them, and a named tuple's class takes ten times as long to make.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct


class Bar(Struct, frozen=True):
    """One bar of a row. `start` and `width` are in the chart's own unit until it is scaled."""

    start: float
    width: float
    colour: str
    tip: str = ""


class BarRow(Struct, frozen=True):
    """A labelled line of bars. When there are too many rows, those of least `weight` are left out."""

    label: str
    value: str
    bars: list[Bar]
    strong: bool = False
    weight: float = 0


class BarChart(Struct, frozen=True):
    """Rows of bars. `legend` gives the meaning of each colour, and `title` is for the section that will hold it."""

    title: str
    caption: str
    rows: list[BarRow]
    legend: dict[str, str]

    @property
    def wording(self) -> str:
        return "\n".join((self.caption, *self.legend.values(), *(row.label for row in self.rows)))


class OwnerBar(Struct, frozen=True):
    """One owner of memory, with a bar of `percent` that is coloured by its `kind`.

    `requested_bytes` is set only if it is clearly more than `bytes`.
    """

    name: str
    source: str
    short_source: str
    kind: str
    kind_in_words: str
    bytes: int | None
    requested_bytes: int | None
    share: str
    percent: float


class OwnerChart(Struct, frozen=True):
    """The largest owners of memory. The bar `rest` stands for the `folded` ones, until the reader unfolds it."""

    caption: str
    shown: Sequence[OwnerBar]
    folded: Sequence[OwnerBar]
    rest: OwnerBar

    @property
    def wording(self) -> str:
        texts = [f"{bar.name} {bar.kind_in_words} {'requested' if bar.requested_bytes else ''}" for bar in self.shown]
        return "\n".join((self.caption, *texts))


class Curve(Struct, frozen=True):
    """One series, as the SVG paths of its line and of the area under it, in a box of 100 by 100.

    `key` is that of its metric, and chooses its colour.
    """

    key: str
    name: str
    line: str
    area: str


class PlotLabel(NamedTuple):
    """Text at `x` percent from the left and `y` percent from the top. The page's script reads it as an array."""

    text: str
    x: float = 0
    y: float = 0


class Plot(Struct, frozen=True):
    """Memory over time. `pins` are its events, and `readings` what is shown for the point under the pointer."""

    curves: list[Curve]
    levels: list[PlotLabel]
    times: list[PlotLabel]
    pins: list[PlotLabel]
    peak: PlotLabel
    readings: list[PlotLabel]
    note: str

    @property
    def wording(self) -> str:
        return "\n".join(curve.name for curve in self.curves)


class LineChart(Struct, frozen=True):
    """One line in a box of 100 by 100, as the SVG points of each of its unbroken segments."""

    caption: str
    segments: list[str]

    @property
    def wording(self) -> str:
        return self.caption


class FlameMeasure(Struct, frozen=True):
    """What the width of a flame graph's frames can stand for."""

    name: str
    caption: str


class FlameGraph(Struct, frozen=True):
    """A tree of calls, in the form that the page's script reads.

    Each of `data["frames"]` is its caller's index, its name, its source, its role and a size for each measure. Names
    and sources are indexes into `data["texts"]`. A caller comes before its callees.
    """

    measures: list[FlameMeasure]
    data: dict[str, Any]
    frames_left_out: int

    @property
    def wording(self) -> str:
        return "\n".join(("site", "mapping", *(measure.name for measure in self.measures)))


class Patch(Struct, frozen=True):
    """A slot in the picture of an arena, in percent from its top left."""

    x: float
    y: float
    width: float
    height: float
    kind: str
    tip: str


class ArenaPicture(Struct, frozen=True):
    """The slots of an arena. Steps run from left to right, and offsets from the bottom up."""

    patches: list[Patch]
    size: str
    first_layer: str
    last_layer: str

    @property
    def wording(self) -> str:
        return "activations"


class Trend(Struct, frozen=True):
    """One figure over many runs, on a scale from `floor` to `ceiling` bytes.

    `path` is SVG in a box of 1000 by 1000, with a gap for each run that lacks the figure. `values` has each run's.
    """

    name: str
    change: str
    first: int
    last: int
    floor: float
    ceiling: float
    path: str
    values: list[int | None]


class StepMark(Struct, frozen=True):
    """A rise or a fall, `x` percent from the left of each trend."""

    x: float
    rose: bool


class TrendCharts(Struct, frozen=True):
    """A small chart for each figure of one job. `ends` label the first and last run, and `readings` describe each."""

    trends: list[Trend]
    steps: list[StepMark]
    ends: tuple[str, str]
    readings: list[str]

    @property
    def wording(self) -> str:
        return "\n".join(trend.name for trend in self.trends)


Chart = BarChart | OwnerChart | Plot | LineChart | FlameGraph | ArenaPicture | TrendCharts
