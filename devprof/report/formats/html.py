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
from devprof.model import Result, Run
from devprof.model.metrics import PEAK_RSS
from devprof.report.content import charts, summary, timeline
from devprof.report.content.advice import other_findings, what_to_do
from devprof.report.content.cells import Cell, Table, amount, count, words
from devprof.report.content.flame import FlameGraph, flame_graph
from devprof.report.content.glossary import Glossary
from devprof.report.content.owners import kind_in_words, largest_owners, percentage
from devprof.report.content.phrases import short_source
from devprof.report.content.shrink import arena_picture
from devprof.report.content.stacks import NoStacks, load_stacks
from devprof.report.content.tables import leading_tables, tables
from devprof.report.content.verdict import share_used, verdict_of


@functools.cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("devprof.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": size, "exact": exact, "printable": printable, "plain": summary.plain}
    environment.filters |= {"kind": kind_in_words, "percentage": percentage, "short_source": short_source}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(name)


def _card(result: Result, link: str) -> dict[str, Any]:
    """What the index shows of one result."""
    return {
        "result": result,
        "link": link,
        "title": summary.title(result),
        "verdict": verdict_of(result),
        "notice": summary.emulation_notice(result),
        "used": share_used(result),
    }


def _flame_graph(run: Run, result: Result) -> FlameGraph | None:
    """The rest of the page needs only the result, so it is made even if the stacks have been lost."""
    try:
        return flame_graph(load_stacks(run, result))
    except NoStacks:
        return None


def _view(run: Run, result: Result, link: str) -> dict[str, Any]:
    """What the template shows of one result."""
    leading = [charts.ledger(result), charts.waterfall(result), charts.untouched(result)]
    following = [charts.memory_by_layer(result), charts.time_by_layer(result), charts.lifetimes(result)]
    return _card(result, link) | {
        "glossary": Glossary(),
        "leak_line": charts.leak_line(result.leak),
        "leading_tables": leading_tables(result),
        "arena": arena_picture(result.shrink),
        "ranking": largest_owners(result),
        "advice": what_to_do(result),
        "plot": timeline.plot(result),
        "figures": summary.figures(result),
        "flame": _flame_graph(run, result),
        "leading": [chart for chart in leading if chart.rows],
        "following": [chart for chart in following if chart.rows],
        "findings": other_findings(result),
        "tables": tables(result),
    }


def _resident_sizes(result: Result) -> Counter[str]:
    """The ledger's rows, with the libraries as one, since their names differ from target to target."""
    sizes: Counter[str] = Counter()
    for row in summary.ledger_rows(result):
        name = "shared libraries" if row.group == "libraries" else row.name
        sizes[name] += row.bytes
    if summary.has_several_processes(result) and (whole := PEAK_RSS.read(result)):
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
    names = dict.fromkeys(itertools.chain(*columns))
    for name in sorted(names, key=lambda name: -max(column[name] for column in columns)):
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
    return template("page.html").render(
        run=run, views=[_view(run, result, "")], index=None, back=index_name, embed=True
    )


def _index(run: Run, links: Sequence[str], *, embed: bool) -> str:
    """A card for each result. With `embed`, the results follow on the same page."""
    view_of = functools.partial(_view, run) if embed else _card
    views = [view_of(result, link) for result, link in zip(run.results, links, strict=True)]
    return template("page.html").render(run=run, views=views, index=_side_by_side(run.results), back=None, embed=embed)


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
