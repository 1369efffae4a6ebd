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


class DriversRecord(Record, frozen=True, kw_only=True, tag="drivers"):
    """What tells drivers' memory from the rest of the job's shares at such a moment.

    The job `has_device` if it has had one open or mapped, or a dma-buf. Drivers' pages that are `mapped` into RSS are
    in no share. Up to `slab` of its share of the kernel is slab and stacks. Of its files in RAM, up to `unevictable`
    are held as DRM holds them, and its descriptors show so many as `files`. Drivers may have held `earlier` more for
    it since before an attachment.
    """

    moment: str
    has_device: bool = field(name="device")
    mapped: int
    slab: int
    unevictable: int
    files: int
    earlier: int


class DriverPartRecord(Record, frozen=True, kw_only=True, tag="driver-part"):
    """The `size` of the job's buffers of one `name` at such a moment, without what is in RSS. They need not be in RAM.

    The `source` is `exporter`, `device`, `drm` or `nvmap`.
    """

    moment: str
    source: str
    size: int
    name: str | None = None


class CmaRecord(Record, frozen=True, kw_only=True, tag="cma"):
    """The highest that the least, the likely and the most of the job's share of CMA have been."""

    least: int
    likely: int
    most: int
