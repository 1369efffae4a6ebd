"""The table of several estimates: what fits where, and with what margin."""

from collections import defaultdict
from collections.abc import Sequence

from devprof.base.text import listing
from devprof.base.units import size
from devprof.model import Code, Result
from devprof.report.content.verdict import verdict_of
from devprof.report.document.prose import Advice, plain
from devprof.report.document.tables import BLANK, Cell, Table, words

# With more targets than this, and than programs, the targets are the rows.
_MOST_COLUMNS = 4
# A terminal has room for so many beside the names. Further ones go on in another table.
_MOST_COLUMNS_ON_SCREEN = 3
_WORDS = {"does-not-fit": "NO", "unknown": "unsure"}
# The table says these already.
_IN_THE_TABLE = (Code.DOES_NOT_FIT, Code.OVER_BUDGET, Code.TIGHT, Code.BUDGET_UNCHECKED)
_NOTE = "Each cell has the predicted need, the verdict, and what is left (+) or lacking (-)."
_MEANINGS = {
    "unsure": "`unsure` is too close to call.",
    "over": "`over` runs at best from swap, from CMA, or by reading its files again and again.",
}
_LARGEST_NOTE = "`up to` is the largest {} that surely fits."


def _word(result: Result) -> str:
    fit = result.fit
    if fit and fit.verdict == "unknown" and result.has(Code.DOES_NOT_FIT):
        return "over"
    if fit and fit.verdict == "fits" and fit.tight:
        return "tight"
    return _WORDS.get(fit.verdict, fit.verdict) if fit and fit.needed_bytes is not None else ""


def _cell(result: Result) -> Cell:
    fit = result.fit
    if result.error or fit is None:
        return Cell("error", tone="bad")
    if fit.needed_bytes is None:
        return Cell("not estimated", tone="unsure")
    if result.largest and result.largest.value:
        return Cell(f"up to {result.largest.value:,}: {size(fit.margin_bytes, signed=True)}", tone="good")
    margin = "" if fit.available_bytes is None else f" {size(fit.available_bytes - fit.needed_bytes, signed=True)}"
    return Cell(f"{size(fit.needed_bytes)} {_word(result)}{margin}", tone=verdict_of(result).tone)


def how_many_fit(results: Sequence[Result]) -> str:
    """Returns the verdict on a table of estimates."""
    verdicts = [result.fit.verdict for result in results if result.fit and not result.error]
    fitting, too_large = sum(verdict == "fits" for verdict in verdicts), verdicts.count("does-not-fit")
    others = {"will not fit": too_large, "cannot be told": len(results) - fitting - too_large}
    clauses = [f"{count} {words}" for words, count in others.items() if count]
    return ", ".join([f"{fitting} of {len(results)} should fit", *clauses])


def fit_tables(results: Sequence[Result], *, in_parts: bool = False) -> list[Table]:
    """Returns a table with a row for each program, and a column for each target. A wide one may be `in_parts`."""
    cells = {(result.program, result.target): _cell(result) for result in results}
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    title = f"Where {rows[0]} fits" if len(rows) == 1 else "What fits where"
    if len(columns) > max(_MOST_COLUMNS, len(rows)) or len(rows) == 1:
        rows, columns, cells = columns, rows, {(column, row): cell for (row, column), cell in cells.items()}
    used = set(map(_word, results))
    meanings = [meaning for word, meaning in _MEANINGS.items() if word in used]
    searched = {result.largest.name for result in results if result.largest}
    note = " ".join([_NOTE, *meanings, *(_LARGEST_NOTE.format(plain(name)) for name in searched)])
    step = _MOST_COLUMNS_ON_SCREEN if in_parts else len(columns)
    tables = []
    for start in range(0, len(columns), step):
        part = columns[start : start + step]
        body = [(words(row), *(cells.get((row, column), BLANK) for column in part)) for row in rows]
        tables.append(Table("" if start else title, ("", *map(plain, part)), body, importance="essential"))
    return [*tables[:-1], tables[-1]._replace(note=note)]


def shared_findings(results: Sequence[Result]) -> list[Advice]:
    """Returns the warnings and errors that the table does not show, each once for all the targets that have it."""
    targets: dict[tuple[str | None, str, str], list[str]] = defaultdict(list)
    first = {}
    for result in results:
        for finding in result.findings:
            if finding.severity != "info" and finding.code not in _IN_THE_TABLE:
                key = result.program, finding.code, finding.message
                targets[key].append(str(result.target))
                first[key] = finding
    everywhere = len({result.target for result in results})
    advice = []
    for key, finding in first.items():
        where = "" if len(targets[key]) == everywhere else f" on {listing(targets[key])}"
        advice.append(
            Advice(finding.severity, finding.message, f"{key[0]}{where}: {finding.code}", command=finding.command)
        )
    return advice
