"""The tables of an application: its imports, its models, and the memory that it has not given back."""

from devprof.base.text import listing
from devprof.model import Code, Import, LoadedModel, Result, Unreturned
from devprof.report.content import summary
from devprof.report.content.phrases import place, short_source
from devprof.report.content.tabulation import Columns, tabulate, with_fold, with_total
from devprof.report.document.tables import Table, amount, words


def _imports(result: Result) -> Table:
    columns: Columns[Import] = {
        "resident": lambda one: amount(one.bytes),
        "from files": lambda one: amount(one.file_bytes),
        "package": lambda one: words(one.name),
        "imported at": lambda one: words(short_source(one.source)),
    }
    table = with_fold(tabulate("Imports", result.imports, columns), [one.bytes for one in result.imports])
    return with_total(table, "all imports", result.imports, columns)


def _models(result: Result) -> Table:
    columns: Columns[LoadedModel] = {
        "resident": lambda one: amount(one.bytes),
        "from its file": lambda one: amount(one.file_bytes),
        "engine": lambda one: words(one.engine),
        "most at": lambda one: words(short_source(one.source)),
        "model": lambda one: words(one.path),
    }
    return tabulate("Models", result.models, columns)


def _unreturned(result: Result) -> Table:
    columns: Columns[Unreturned] = {
        "resident": lambda one: amount(one.bytes),
        "at the": lambda one: words(one.moment),
        "pid": lambda one: words(one.pid if summary.has_several_processes(result) else None),
        "what": lambda one: words(one.name),
        "pinned by": lambda one: words(listing([place(site.function or "", site.source) for site in one.pinned_by])),
    }
    table = tabulate(
        "Memory without a live block", result.unreturned, columns, detail=not result.has(Code.NOT_GIVEN_BACK)
    )
    return with_fold(table, [one.bytes for one in result.unreturned])


def application_tables(result: Result) -> list[Table]:
    return [_imports(result), _models(result), _unreturned(result)]
