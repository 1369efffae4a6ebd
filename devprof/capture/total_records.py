"""The monitor's records of a job's total. See docs/board-protocol.md."""

from msgspec import field

from devprof.capture.records import Record


class TotalRecord(Record, frozen=True, kw_only=True, tag="total"):
    """The job at the `moment` at which the least, the likely or the most of its total was highest.

    `least`, `likely` and `most` are its resident pages, each once, with swap. They have the hooks' code in them if
    `with_hooks`. It may have reached `beyond` more before the next reading, and may have held `earlier` more since
    before an attachment. `mapped` is the part of its resident pages that is of its own files in RAM.
    The rest is what its threads and descriptors show, and names its shares.
    """

    moment: str
    least: int
    likely: int
    most: int
    with_hooks: bool = field(name="hooks")
    page_tables: int = field(name="tables")
    beyond: int
    earlier: int
    mapped: int
    threads: int
    pipes: int
    sockets: int
    largest_file: int = field(name="file")
    path: str | None = None


class ShareRecord(Record, frozen=True, kw_only=True, tag="share"):
    """The job's share of one pool of the board's memory at such a moment, outside RSS.

    The pool fell by `released` as the job ended. That is 0 if it was within the noise of the board.
    """

    moment: str
    pool: str
    least: int
    likely: int
    most: int
    released: int
