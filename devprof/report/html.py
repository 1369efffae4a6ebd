"""Self-contained pages: one for each result, and an index that sets them side by side."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

import jinja2

from devprof.base.text import printable, slug
from devprof.base.units import exact, size
from devprof.model import Fit, Result, Run
from devprof.report import charts, peaks, summary
from devprof.report.cells import Cell, Table, amount, count, words
from devprof.report.tables import tables
from devprof.report.verdict import verdict_of


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("devprof.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": size, "exact": exact, "printable": printable}
    return environment.get_template("page.html")


def _percent_used(fit: Fit | None) -> float | None:
    if fit is None or not fit.needed_bytes or not fit.available_bytes:
        return None
    return 100 * fit.needed_bytes / fit.available_bytes


def _view(result: Result, link: str) -> dict[str, Any]:
    """What the template shows of one result."""
    leading = [charts.waterfall(result), charts.ledger(result), charts.untouched(result)]
    following = [charts.memory_by_layer(result), charts.time_by_layer(result), charts.lifetimes(result)]
    return {
        "result": result,
        "link": link,
        "title": summary.title(result),
        "verdict": verdict_of(result),
        "notice": summary.emulation_notice(result),
        "figures": summary.figures(result),
        "used": _percent_used(result.fit),
        "leading": [chart for chart in leading if chart.rows],
        "following": [chart for chart in following if chart.rows],
        "leak_line": charts.leak_line(result.leak),
        "tables": tables(result),
    }


def _resident_sizes(result: Result) -> Counter[str]:
    """The ledger's rows, with the libraries as one, since their names differ from target to target."""
    sizes: Counter[str] = Counter()
    for row in summary.ledger_rows(result):
        name = "shared libraries" if row.group == "libraries" else row.name
        sizes[name] += row.bytes
    if peaks.has_several_processes(result) and (whole := peaks.resident(result)):
        sizes["the whole job; the other rows are its first process"] = whole
    return sizes


def _buffer_sizes(result: Result) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for buffer in result.buffers:
        value = buffer.measured_bytes if result.run else buffer.estimated_bytes
        if value is not None:
            sizes[buffer.name] += value
    return sizes


def _by_target(
    title: str, results: list[Result], sizes_of: Callable[[Result], Counter[str]], cell: Callable[[int | None], Cell]
) -> Table:
    """A column for each result, and a row for each name that any of them has a size for."""
    headings = ["what"]
    for result in results:
        heading = summary.plain(result.target)
        if result.threads:
            heading += f" ({result.threads}t)"
        headings.append(heading)
    columns = [sizes_of(result) for result in results]
    rows: list[tuple[Cell, ...]] = []
    for name in dict.fromkeys(itertools.chain(*columns)):
        cells = [cell(column.get(name)) for column in columns]
        rows.append((words(name), *cells))
    return Table(title, tuple(headings), rows)


def _side_by_side(results: Sequence[Result]) -> list[Table]:
    """For each program, its ledger and its buffers on each target."""
    by_program: dict[str | None, list[Result]] = {}
    for result in results:
        group = by_program.setdefault(result.program, [])
        if result.heap or result.rss or not result.error:
            group.append(result)
    found = []
    for program, group in by_program.items():
        name = summary.plain(program)
        found.append(_by_target(f"{name}: resident memory", group, _resident_sizes, amount))
        found.append(_by_target(f"{name}: buffers, in bytes", group, _buffer_sizes, count))
    return [table for table in found if table.rows]


def _page(run: Run, result: Result, index_name: str | None = None) -> str:
    return _template().render(run=run, views=[_view(result, "")], index=None, back=index_name, embed=True)


def _index(run: Run, links: Sequence[str], *, embed: bool) -> str:
    """A card for each result. With `embed`, the results follow on the same page."""
    views = [_view(result, link) for result, link in zip(run.results, links, strict=True)]
    return _template().render(run=run, views=views, index=_side_by_side(run.results), back=None, embed=embed)


def _page_names(run: Run, index_name: str) -> list[str]:
    """A file name for each result, unlike the others and the index's."""
    stem = PurePath(index_name).stem
    prefix = "" if stem == "index" else f"{slug(stem)}-"
    names: list[str] = []
    for number, result in enumerate(run.results, 1):
        name = f"{prefix}{slug(result.folder or summary.title(result))}.html"
        if name in names or name == index_name:
            name = f"{number}-{name}"
        names.append(name)
    return names


def render(run: Run) -> str:
    """The whole run on one page."""
    if len(run.results) == 1:
        return _page(run, run.results[0])
    anchors = [f"#result-{number}" for number in range(1, len(run.results) + 1)]
    return _index(run, anchors, embed=True)


def pages(run: Run, name: str) -> Iterator[tuple[str, str]]:
    """The name and text of each file. With several results, `name` is the index and each has a page of its own."""
    if len(run.results) == 1:
        yield name, render(run)
        return
    links = _page_names(run, name)
    for result, link in zip(run.results, links, strict=True):
        yield link, _page(run, result, name)
    yield name, _index(run, links, embed=False)
