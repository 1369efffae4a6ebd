"""What reports say of the whole board's memory: what is left, and who has the rest."""

from collections import Counter
from collections.abc import Sequence

from devprof.base.text import listing
from devprof.base.units import plural, size
from devprof.model import SystemMemory, SystemProcess, SystemRow
from devprof.model.system import SystemKind
from devprof.report.content.owners import percentage
from devprof.report.content.phrases import rate
from devprof.report.content.tabulation import Columns, rows_worth_showing, table_section, tabulate
from devprof.report.document import Medium, Section
from devprof.report.document.charts import Bar, BarChart, BarRow
from devprof.report.document.prose import plain
from devprof.report.document.tables import BLANK, Cell, Fold, Table, amount, count, words

_MOST_UNFOLDED = 12
_MOST_CULPRITS = 2
# The words for each kind, and the colour of its bar.
_KINDS: dict[SystemKind, tuple[str, str]] = {
    "free": ("free", "total"),
    "cache": ("cache", "total pale"),
    "process": ("processes", "heap"),
    "ram-files": ("files in RAM", "program"),
    "drivers": ("drivers", "buffers"),
    "kernel": ("kernel", "libraries"),
    "huge-pages": ("huge pages", "other"),
}


def what_is_left(system: SystemMemory) -> str:
    """Returns a clause on how much of the board's memory a new program could have."""
    if system.available_bytes is not None:
        return f"{size(system.available_bytes)} of {size(system.total_bytes)} available"
    free = sum(row.bytes for row in system.rows if row.kind == "free")
    return f"{size(free)} of {size(system.total_bytes)} free"


def what_grows(system: SystemMemory | None) -> list[str]:
    """Returns a clause on each of the rows that grow fastest."""
    rows = system.growing_rows[:_MOST_CULPRITS] if system else []
    return [f"{plain(row.name, 80)} gains {rate(row.bytes_per_second or 0)}" for row in rows]


def _by_kind(system: SystemMemory) -> Counter[SystemKind]:
    sizes: Counter[SystemKind] = Counter()
    for row in system.rows:
        if not row.unexplained:
            sizes[row.kind] += row.bytes
    return sizes


def _note(system: SystemMemory) -> str:
    kinds = [(kind, held) for kind, held in _by_kind(system).most_common() if kind not in ("free", "cache")]
    note = f"By kind: {', '.join(f'{_KINDS[kind][0]} {size(held)}' for kind, held in kinds)}." if kinds else ""
    if system.swap_bytes:
        note += f" Another {size(system.swap_bytes)} is in swap."
    return note.strip()


def _members(row: SystemRow) -> Cell:
    """Returns the number of a row's one process, or a count of several, with their names if the row has another."""
    if not row.processes:
        return BLANK
    count = f"pid {row.processes[0].pid}" if len(row.processes) == 1 else plural(len(row.processes), "process")
    names = list(dict.fromkeys(process.name for process in row.processes))
    return words(count if names == [row.name] else f"{count}: {listing(names, 2)}")


def _columns(system: SystemMemory) -> Columns[SystemRow]:
    def share(row: SystemRow) -> Cell:
        value = row.bytes / max(1, system.total_bytes)
        return Cell(percentage(abs(value)), value)

    return {
        "size": lambda row: amount(row.bytes, signed=row.unexplained),
        "share": share,
        "in swap": lambda row: amount(row.swap_bytes) if row.swap_bytes else BLANK,
        "grows": lambda row: Cell(rate(row.bytes_per_second), row.bytes_per_second) if row.bytes_per_second else BLANK,
        "kind": lambda row: BLANK if row.unexplained else Cell(_KINDS[row.kind][0]),
        "what": lambda row: words(row.name),
        "processes": _members,
    }


def _sum_row(table: Table, columns: Columns[SystemRow], name: str, rows: Sequence[SystemRow]) -> tuple[Cell, ...]:
    held, swapped = sum(row.bytes for row in rows), sum(row.swap_bytes for row in rows)
    whole = SystemRow(kind="kernel", name=name, bytes=held, swap_bytes=swapped)
    return tuple(BLANK if heading == "kind" else columns[heading](whole) for heading in table.headings)


def _rows_table(system: SystemMemory) -> Table:
    """Returns every row: what is left, what grows, the rest by size with the small ones folded, and the unexplained."""
    by_size = sorted((row for row in system.rows if not row.unexplained), key=lambda row: -row.bytes)
    left = sorted((row for row in by_size if not row.is_in_use), key=lambda row: row.kind != "free")
    leading = [*left, *system.growing_rows]
    others = [row for row in by_size if row.is_in_use and not row.bytes_per_second]
    rows, columns = [*leading, *others, *(row for row in system.rows if row.unexplained)], _columns(system)
    table = tabulate("Who has the board's memory", rows, columns, note=_note(system))
    table = table._replace(total=_sum_row(table, columns, "all of the board's RAM", rows))
    shown = rows_worth_showing([row.bytes for row in others], _MOST_UNFOLDED)
    end = len(leading) + len(others)

    def sum_from(first: int) -> tuple[Cell, ...]:
        return _sum_row(table, columns, f"{end - first:,} smaller ones", rows[first:end])

    return table._replace(fold=Fold(len(leading) + shown, end, sum_from)) if others[shown:] else table


def _processes_table(system: SystemMemory) -> Table:
    """Returns each process of the rows that have several."""
    members = [(row, process) for row in system.rows if len(row.processes) > 1 for process in row.processes]
    columns: Columns[tuple[SystemRow, SystemProcess]] = {
        "size": lambda member: amount(member[1].bytes),
        "pid": lambda member: count(member[1].pid)._replace(text=str(member[1].pid)),
        "process": lambda member: words(member[1].name),
        "of": lambda member: words(member[0].name),
    }
    return tabulate("The processes of those rows", members, columns, detail=True)


def _chart(system: SystemMemory) -> BarChart:
    """Returns a bar for each kind, laid end to end so that together they span the board's RAM."""
    sizes, rows, start = _by_kind(system), [], 0.0
    for kind, (name, colour) in _KINDS.items():
        if sizes[kind] > 0:
            width = min(100 - start, 100 * sizes[kind] / max(1, system.total_bytes))
            rows.append(BarRow(name, size(sizes[kind]), [Bar(round(start, 2), round(width, 2), colour)]))
            start += width
    return BarChart("The board's memory by kind", f"Of {size(system.total_bytes)}.", rows, {})


def system_sections(system: SystemMemory | None, medium: Medium) -> list[Section]:
    """Returns the sections that show the whole board, or none for a result without it."""
    if system is None or not system.rows:
        return []
    sections = [table_section(_rows_table(system), medium)]
    if medium == "page":
        chart = _chart(system)
        sections.insert(0, Section(chart.title, chart))
    return sections


def system_details(system: SystemMemory | None) -> list[Table]:
    """Returns the tables of the whole board that only a full report has."""
    return [_processes_table(system)] if system else []
