"""Self-contained pages: one for each result, and an index that sets them side by side."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import jinja2

from devprof.base.text import printable, slug
from devprof.base.units import exact, size
from devprof.model import Result, Run
from devprof.report import charts, summary
from devprof.report.tables import Cell, Table, amount, count, tables, words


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


def _view(result: Result, link: str) -> dict[str, Any]:
    fit = result.fit
    used = 100 * fit.needed_bytes / fit.available_bytes if fit and fit.needed_bytes and fit.available_bytes else None
    leading = (charts.waterfall, charts.ledger, charts.untouched)
    following = (charts.memory_by_layer, charts.time_by_layer, charts.lifetimes)
    return {
        "result": result,
        "link": link,
        "title": summary.title(result),
        "verdict": summary.verdict(result),
        "notice": summary.emulation_notice(result),
        "figures": summary.figures(result),
        "used": used,
        "leading": [chart for make in leading if (chart := make(result)).rows],
        "following": [chart for make in following if (chart := make(result)).rows],
        "leak_line": charts.leak_line(result.leak),
        "tables": tables(result),
    }


def _side_by_side(results: Sequence[Result]) -> list[Table]:
    """For each program, a column for each target."""
    by_program: dict[str | None, list[Result]] = {}
    for result in results:
        by_program.setdefault(result.program, []).append(result)
    found = []
    for program, group in by_program.items():
        group = [result for result in group if result.heap or result.rss or not result.error]
        headings = tuple(
            summary.plain(result.target) + f" ({result.threads}t)" * bool(result.threads) for result in group
        )
        buffers: dict[str, dict[int, int]] = {}
        ledgers: dict[str, dict[int, int]] = {}
        for column, result in enumerate(group):
            for buffer in result.buffers:
                if (value := buffer.measured_bytes if result.run else buffer.estimated_bytes) is not None:
                    cells = buffers.setdefault(buffer.name, {})
                    cells[column] = cells.get(column, 0) + value
            for row in result.rss.ledger if result.rss else ():
                name = "shared libraries" if row.group == "libraries" else row.name
                ledgers.setdefault(name, {})[column] = ledgers.get(name, {}).get(column, 0) + row.bytes
        for title, rows, cell in (("resident memory", ledgers, amount), ("buffers, in bytes", buffers, count)):
            body: list[tuple[Cell, ...]] = [
                (words(name), *(cell(row.get(i)) for i in range(len(group)))) for name, row in rows.items()
            ]
            found += [Table(f"{summary.plain(program)}: {title}", ("what", *headings), body)] * bool(body)
    return found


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
